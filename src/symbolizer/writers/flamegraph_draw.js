// Drawing the graph, the details and the ranking. What they show follows from `view`.

const ROW = 18, NARROWEST = 2, NARROWEST_TEXT = 24, MOST_DRAWN = 30000;
const MORE_ROWS = 100, MOST_CALLERS = 5, MOST_LISTED = 3;
const STRONGEST_CHANGE = 0.2; // of the graph's width

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((one) => [one.id, one]));
const view = { zoomed: null, side: 0, matches: null }; // `side`: whose widths are drawn
let root; // the first box of `view.zoomed.path`
let drawn = new Map(); // each box's element
let described; // the function that the details are about

function create(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Figures. `weights` holds a weight for each recording.

const percent = (share) => `${(100 * share).toFixed(2)}%`;
const points = (change) => `${change < 0 ? "−" : "+"}${Math.abs(100 * change).toFixed(2)}`;
const counted = (count, things) =>
  `${count.toLocaleString("en")} ${count === 1 ? things.replace(/s$/, "") : things}`;
const shares = (weights) => weights.map((weight, side) => recordings[side].share(weight));
const changeOf = (weights) => shares(weights).reduce((before, after) => after - before);

function amount(weights) {
  const percents = shares(weights).map(percent).join(" → ");
  if (isChange) return `${percents} (${points(changeOf(weights))})`;
  return `${counted(weights[0], recordings[0].unit)} (${percents})`;
}

const selfOf = ({ id }) => recordings.map((recording) => recording.functionSelf[id]);
const totalOf = ({ id }) => recordings.map((recording) => recording.functionTotal[id]);

// The graph

/** The recording that tells about a box: the one that gives the widths, if it has the box. */
function sideOf(box) {
  return box.weights[view.side] || !isChange ? view.side : 1 - view.side;
}

/** A function may be inlined in some of a box's stacks only; the heaviest frames decide. */
function traitsOf(box) {
  const side = sideOf(box), { traits, frames } = recordings[side];
  const [heaviest] = box.weightsBy(side, (frame) => traits[frames.traits[frame]]);
  return heaviest?.[0] ?? { kind: "thread" };
}

function caption(box, status) {
  if (!box.func) return "all";
  const name = status ? `${box.func.name} (${status})` : shortName(box.func.name);
  return box.parent ? name : `${box.isInverted ? "Callers" : "Callees"} of ${name}`;
}

function shade(name = "") {
  let hash = 0;
  for (const letter of name.slice(0, 64)) hash = (hash * 31 + letter.charCodeAt(0)) % 1009;
  return hash % 12;
}

function colour(element, box, { kind, inlined }) {
  if (!isChange) {
    element.className = inlined ? "inlined" : kind;
    element.style.setProperty("--shade", `${shade(box.func?.name)}%`);
    return;
  }
  const width = Math.max(...shares(view.zoomed.weights)) || 1;
  colourByChange(element, changeOf(box.weights) / width);
}

function colourByChange(element, change) {
  const strength = Math.min(1, Math.sqrt(Math.abs(change) / STRONGEST_CHANGE));
  element.className = change > 0 ? "grew" : change < 0 ? "shrank" : "thread";
  element.style.setProperty("--strength", percent(strength));
}

function placed(tag, properties, depth, left, width) {
  const element = create(tag, properties);
  element.style.cssText = `left:${left}px;width:${width}px;top:${depth * ROW}px`;
  return element;
}

function boxElement(box, left, width) {
  const traits = traitsOf(box);
  const element = placed("div", {
    box, role: "treeitem", ariaLevel: box.depth + 1, tabIndex: box === view.zoomed ? 0 : -1,
  }, box.depth, left, width);
  if (width >= NARROWEST_TEXT) element.textContent = caption(box, traits.status);
  else element.ariaLabel = box.func?.name;
  colour(element, box, traits);
  element.classList.toggle("unnamed", Boolean(traits.status));
  element.classList.toggle("zoomed", box === view.zoomed && box !== root);
  return element;
}

/** Stands for the children that are too narrow to draw, so that a gap always means self time. */
function narrowElement(narrow, left, width) {
  return placed("span", { narrow, className: "narrow" }, narrow[0].depth, left, width);
}

function markMatches() {
  const { matches } = view;
  for (const { box, narrow, classList } of page.graph.children) {
    if (box) classList.toggle("match", Boolean(matches?.has(box)));
    else classList.toggle("hides-match", narrow.some((one) => matches?.within(one)));
  }
}

function isInView({ depth }) {
  const { scrollTop, clientHeight } = page.scroller;
  return scrollTop <= depth * ROW && (depth + 2) * ROW <= scrollTop + clientHeight;
}

const byWeight = (a, b) => b.weights[view.side] - a.weights[view.side];
const byName = ({ func: a }, { func: b }) => (a.name > b.name) - (a.name < b.name);

// Only boxes wide enough to see are made, so the work does not grow with the recording.
function drawGraph(scrollTop) {
  const { zoomed, side } = view, full = page.graph.clientWidth, strips = [];
  const widthOf = (box) => full * box.weights[side] / zoomed.weights[side];
  const focused = page.graph.contains(document.activeElement) && document.activeElement.box;
  drawn = new Map(zoomed.path.map((box) => [box, boxElement(box, 0, full)]));
  const queue = [[zoomed, 0]];
  for (let [box, left] of queue) {
    const children = box.children.filter((child) => child.weights[side]), narrow = [];
    for (const child of children.sort(box.isInverted ? byWeight : byName)) {
      if (widthOf(child) < NARROWEST || drawn.size >= MOST_DRAWN) {
        narrow.push(child);
        continue;
      }
      drawn.set(child, boxElement(child, left, widthOf(child)));
      queue.push([child, left]);
      left += widthOf(child);
    }
    if (narrow.length) strips.push(narrowElement(narrow, left, sum(narrow.map(widthOf))));
  }
  const elements = document.createDocumentFragment();
  for (const element of [...strips, ...drawn.values()]) elements.append(element);
  // A graph that has become shallower must still reach down to where it is scrolled.
  const windowEnd = scrollTop > 0 ? scrollTop + page.scroller.clientHeight : 0;
  page.graph.style.height = `${Math.max((queue.at(-1)[0].depth + 2) * ROW, windowEnd)}px`;
  page.graph.replaceChildren(elements);
  markMatches();
  page.scroller.scrollTop = scrollTop;
  if (!focused) return;
  const keepsFocus = drawn.has(focused) && isInView(focused);
  drawn.get(keepsFocus ? focused : zoomed).focus({ preventScroll: true });
}

// The details

function linesOf(box) {
  const side = sideOf(box), { files, frames } = recordings[side];
  const lines = box.weightsBy(side, (frame) =>
    [files[frames.file[frame]], frames.line[frame]].filter(Boolean).join(":"));
  let lastFile;
  return lines.filter(([line]) => line).slice(0, MOST_LISTED).map(([line, weight]) => {
    const file = line.replace(/:\d+$/, ""), shown = file === lastFile ? baseName(line) : line;
    lastFile = file;
    return lines.length > 1 ? `${shown} (${percent(weight / box.weights[side])})` : shown;
  });
}

/** In a change, the children that have no width in the graph as it is drawn. */
function absentUnder(box) {
  const other = 1 - view.side;
  const absent = box.children.filter((child) => !child.weights[view.side])
    .sort((a, b) => b.weights[other] - a.weights[other]);
  if (!absent.length) return "";
  const share = recordings[other].share(sum(absent.map((child) => child.weights[other])));
  const names = absent.slice(0, MOST_LISTED).map(({ func }) => shortName(func.name));
  if (absent.length > MOST_LISTED) names.push("…");
  return `only ${other ? "after" : "before"}: ${percent(share)} under it, in ${names.join(", ")}`;
}

function showDetails(func, ...rows) {
  described = func;
  const lines = rows.map((facts) => facts.filter(Boolean).join("  ·  "));
  page.details.replaceChildren(...lines.map((line) => create("div", {}, line)));
  page.callers.hidden = page.callees.hidden = !func;
}

function describe(box) {
  const { func, weights } = box, { kind, inlined, note } = traitsOf(box);
  const isFunction = kind !== "thread";
  const figures = [`total ${amount(weights)}`];
  if (box.isInverted && box.parent) {
    figures[0] = `${box.parent.func ? "as caller" : "self"} ${amount(weights)}`;
  } else {
    const self = recordings.map(({ self }, side) =>
      sum([...box.nodes[side].keys()].map((node) => self[node])));
    figures.push(`self ${amount(self)}`);
  }
  const facts = isFunction ? [fate(func), func.module, kind, inlined && "inlined", note] : [];
  showDetails(isFunction && func, [func?.name ?? "all"], [...figures, ...facts],
    [...linesOf(box), isChange && absentUnder(box)]);
}

function describeElement({ box, narrow }) {
  if (box) return describe(box);
  const weights = recordings.map((_, side) => sum(narrow.map((one) => one.weights[side])));
  const names = narrow.sort(byWeight).slice(0, MOST_LISTED).map(({ func }) => shortName(func.name));
  const title = `${counted(narrow.length, "frames")} too narrow to draw`;
  showDetails(null, [title], [`total ${amount(weights)}`], names);
}

// The ranking

let rankBy = selfOf, rowCount = MORE_ROWS;

const sizeOf = (weights) => isChange ? Math.abs(changeOf(weights)) : weights[0];

function figureCell(weights) {
  const figure = isChange ? points(changeOf(weights)) : percent(shares(weights)[0]);
  const cell = create("td", { title: amount(weights) }, figure);
  if (isChange && changeOf(weights)) colourByChange(cell, changeOf(weights));
  return cell;
}

function nameCell(func) {
  const remark = create("small", {}, fate(func) || baseName(func.module));
  const button = create("button", { title: func.name }, shortName(func.name), " ", remark);
  return create("td", {}, button);
}

function rankingRow(func) {
  return create("tr", { func },
    figureCell(selfOf(func)), figureCell(totalOf(func)), nameCell(func));
}

/** Marks the function that the graph is about, and lists its main callers or callees under it. */
function unfoldRanking() {
  for (const row of page.rows.querySelectorAll(".neighbour")) row.remove();
  for (const row of page.rows.children) row.ariaCurrent = row.func === root.func;
  const current = page.rows.querySelector("[aria-current=true]");
  if (!current) return;
  const boxes = [...root.children].sort((a, b) => sizeOf(b.weights) - sizeOf(a.weights));
  current.after(...boxes.slice(0, MOST_CALLERS).map((box) => create("tr",
    { box, className: "neighbour" },
    create("td", {}, root.isInverted ? "from" : "calls"),
    figureCell(box.weights), nameCell(box.func),
  )));
}

function drawRanking() {
  const ranked = functions
    .filter((func) => sum(totalOf(func)) && (view.matches?.functions.has(func.id) ?? true))
    .map((func) => ({ func, first: sizeOf(rankBy(func)), second: sizeOf(totalOf(func)) }))
    .sort((a, b) => b.first - a.first || b.second - a.second);
  page.rows.replaceChildren(...ranked.slice(0, rowCount).map(({ func }) => rankingRow(func)));
  unfoldRanking();
  page.more.hidden = ranked.length <= rowCount;
  page.more.textContent = `Show more of ${counted(ranked.length, "functions")}`;
  page["by-self"].parentNode.ariaSort = rankBy === selfOf ? "descending" : null;
  page["by-total"].parentNode.ariaSort = rankBy === totalOf ? "descending" : null;
}
