// What the user does: it changes `view`, which is also kept in the address.

function rootOf(func, isInverted) {
  const isCurrent = root && root.func === func && root.isInverted === isInverted;
  return isCurrent ? root : Box.root(func, isInverted);
}

/** Zooms to a box. Unless told where to scroll to, it puts the box near the top. */
function show(box, scrollTop = box.depth * ROW - page.scroller.clientHeight / 4) {
  if (root !== box.path[0]) {
    root = box.path[0];
    unfoldRanking();
  }
  if (box !== stepper?.visited[stepper.place]) restartStepping();
  view.zoomed = box;
  view.side = sideOf(box);
  page.inverted.checked = root.isInverted;
  page.before.checked = isChange && view.side === 0;
  page.reset.disabled = !box.func && !page.before.checked;
  drawGraph(scrollTop);
}

/** Shows a box as a new step in the browser's history. A step's state is its scroll position. */
function go(box, scrollTop) {
  history.replaceState(page.scroller.scrollTop, "");
  show(box, scrollTop);
  describe(box);
  rested = drawn.get(box);
  if (address() !== location.href) history.pushState(page.scroller.scrollTop, "", address());
}

function address() {
  const fields = Object.entries({
    function: root.func?.id,
    inverted: root.isInverted && 1,
    before: page.before.checked && 1,
    zoom: view.zoomed.path.slice(1).map(({ func }) => func.id).join("."),
    search: page.search.value,
    regex: page.regex.checked && 1,
  }).filter(([, value]) => value || value === 0);
  const url = new URL(location);
  url.hash = new URLSearchParams(fields);
  return url.href;
}

function followAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const top = rootOf(functions[parseInt(fields.get("function"))], fields.has("inverted"));
  view.side = fields.has("before") ? 0 : recordings.length - 1;
  page.search.value = fields.get("search") ?? "";
  page.regex.checked = fields.has("regex");
  show(top.descend(fields.get("zoom")?.split(".").map(Number) ?? []), history.state ?? undefined);
  if (view.zoomed.func || isChange) describe(view.zoomed);
  search();
}

// The search

const TYPING_MILLISECONDS = 150;
let stopSearch; // set once a search has gone to a worker
let typingTimer; // set while a search waits for a pause in the typing
let stepper; // the matches that were visited, and those to come

function restartStepping() {
  stepper = null;
  page.previous.disabled = true;
  page.next.disabled = false;
}

function tellOfSearch(message, isError = false) {
  page.found.hidden = !message;
  page.matched.textContent = message;
  page.matched.classList.toggle("error", isError);
}

function showMatches(matches, message, isError = false) {
  view.matches = matches;
  rowCount = MORE_ROWS;
  restartStepping();
  tellOfSearch(message, isError);
  page.previous.hidden = page.next.hidden = !matches?.functions.size;
  markMatches();
  drawRanking();
}

function search() {
  stopSearch?.();
  clearTimeout(typingTimer);
  typingTimer = null;
  const text = page.search.value.trim();
  if (!text) return showMatches(null, "");
  stopSearch = startSearch(text, page.regex.checked, (found) => {
    if (found instanceof Error) showMatches(null, found.message, true);
    else showMatches(found, `Matched ${amount(found.weights)}`);
  });
  if (stopSearch) showMatches(null, "Searching…");
}

function searchAnew() {
  search();
  history.replaceState(history.state, "", address());
}

function searchAfterTyping() {
  if (!page.search.value.trim()) return searchAnew();
  stopSearch?.();
  clearTimeout(typingTimer);
  typingTimer = setTimeout(searchAnew, TYPING_MILLISECONDS);
  tellOfSearch("Searching…");
  history.replaceState(history.state, "", address());
}

function stepToMatch(step) {
  if (typingTimer) searchAnew();
  if (!view.matches) return;
  // Matches are counted in the whole recording, so they are sought there too.
  if (root.func) show(rootOf(undefined, root.isInverted));
  stepper ??= { coming: view.matches.boxes(root), visited: [], place: -1 };
  const { coming, visited } = stepper, place = stepper.place + step;
  for (let next; visited.length < place + 2 && !(next = coming.next()).done; ) {
    visited.push(next.value);
  }
  if (!visited[place]) return;
  stepper.place = place;
  page.previous.disabled = place === 0;
  page.next.disabled = place === visited.length - 1;
  go(visited[place]);
}

// The pointer and the keyboard

const REST_MILLISECONDS = 250;
let pointed; // the element under the pointer
let rested; // the element that the pointer last stayed on
let restTimer;

/** A strip of narrow boxes widens with its parent, and then leads to its heaviest box. */
function zoomTo({ box, narrow }) {
  if (narrow) box = narrow[0].parent === view.zoomed ? narrow.sort(byWeight)[0] : narrow[0].parent;
  // The graph stays put, so that the pointer is still on the frame that it clicked.
  if (box) go(box, page.scroller.scrollTop);
}

function neighbour(box, key) {
  const row = [...drawn.keys()].filter(({ depth }) => depth === box.depth);
  return {
    ArrowUp: box.parent,
    ArrowDown: box.children.filter((child) => drawn.has(child)).sort(byWeight)[0],
    ArrowLeft: row[row.indexOf(box) - 1],
    ArrowRight: row[row.indexOf(box) + 1],
  }[key];
}

/** First to the top of this graph, and from a function's graph to the whole recording's. */
function stepOut() {
  go(view.zoomed === root && root.func ? rootOf(undefined, false) : root);
}

function reset() {
  view.side = recordings.length - 1;
  go(rootOf(undefined, root.isInverted && !root.func));
  // The button is disabled now, and would take the keyboard's focus with it.
  (view.matches ? page.search : drawn.get(root)).focus({ preventScroll: true });
}

page.graph.onclick = ({ target, detail: clicks }) => {
  if (clicks <= 1) zoomTo(target);
};
page.graph.onmousemove = ({ target }) => {
  if (target === pointed) return;
  pointed = target;
  clearTimeout(restTimer);
  if (target === page.graph) return;
  describeElement(target);
  restTimer = setTimeout(() => rested = target, REST_MILLISECONDS);
};
// Frames that the pointer only crosses on its way to the details do not replace them.
page.graph.onmouseleave = () => {
  pointed = null;
  clearTimeout(restTimer);
  if (rested?.isConnected) describeElement(rested);
};
page.graph.addEventListener("focusin", ({ target }) => {
  page.graph.querySelector("[tabindex='0']").tabIndex = -1;
  target.tabIndex = 0;
  describe(target.box);
});
page.graph.onkeydown = (event) => {
  const { key, target: { box } } = event;
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (key === "Enter" || key === " ") go(box);
  else if (key.startsWith("Arrow")) drawn.get(neighbour(box, key))?.focus();
  else return;
  event.preventDefault();
};
document.onkeydown = (event) => {
  if (event.target === page.search) {
    if (event.key === "Enter") stepToMatch(event.shiftKey ? -1 : 1);
  } else if (event.key === "Escape") {
    stepOut();
  } else if (event.key === "/") {
    event.preventDefault();
    page.search.select();
  }
};
document.oncopy = (event) => {
  if (String(getSelection()) || event.target === page.search) return;
  event.clipboardData.setData("text/plain", page.details.innerText);
  event.preventDefault();
};

page.search.oninput = searchAfterTyping;
page.regex.onchange = searchAnew;
page.next.onclick = () => stepToMatch(1);
page.previous.onclick = () => stepToMatch(-1);
page.legend.onclick = page["change-legend"].onclick = ({ target }) => {
  if (!target.matches("button")) return;
  page.search.value = target.textContent;
  searchAnew();
};
page.reset.onclick = reset;
page.inverted.onchange = () => go(rootOf(root.func, page.inverted.checked));
page.before.onchange = () => {
  view.side = page.before.checked ? 0 : 1;
  go(view.zoomed.path.findLast((box) => box.weights[view.side]) ?? rootOf(undefined, false));
};
page.callers.onclick = () => go(rootOf(described, true));
page.callees.onclick = () => go(rootOf(described, false));

page.ranked.onchange = () => page.ranking.hidden = !page.ranked.checked;
page.rows.onclick = ({ target }) => {
  const { box, func } = target.closest("tr") ?? {};
  if (box || func) go(box ?? rootOf(func, true));
};
for (const [id, weightsOf] of [["by-self", selfOf], ["by-total", totalOf]]) {
  page[id].onclick = () => {
    rankBy = weightsOf;
    drawRanking();
  };
}
page.more.onclick = () => {
  rowCount += MORE_ROWS;
  drawRanking();
};

document.body.classList.toggle("change", isChange);
page.ranking.hidden = matchMedia("(max-width: 800px)").matches;
page.ranked.checked = !page.ranking.hidden;
addEventListener("popstate", followAddress);
followAddress();
let drawnWidth = page.graph.clientWidth;
new ResizeObserver(() => {
  if (drawnWidth === page.graph.clientWidth) return;
  drawnWidth = page.graph.clientWidth;
  requestAnimationFrame(() => drawGraph(page.scroller.scrollTop));
}).observe(page.graph);
