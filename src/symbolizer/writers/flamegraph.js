"use strict";
// Nodes are listed depth first: node i shows boxes[box[i]], and is followed by its descendants.
const ROW = 18, NARROWEST = 2, NARROWEST_TEXT = 24, MOST_DRAWN = 30000;
const [data, graph, details, search, regex, reset, matched] =
  ["data", "graph", "details", "search", "regex", "reset", "matched"]
    .map((id) => document.getElementById(id));
const { boxes, causes, unit, box, depth, total } = JSON.parse(data.textContent);
const count = box.length, parent = new Int32Array(count), end = new Int32Array(count).fill(count);
let zoomed = 0, matches = new Uint8Array(boxes.length);

for (let node = 0, path = []; node < count; node++) {
  while (path.length > depth[node]) end[path.pop()] = node;
  parent[node] = node ? path[path.length - 1] : -1;
  path.push(node);
}

const share = (weight) => `${(100 * weight / (total[0] || 1)).toFixed(2)}%`;
const amount = (weight) => `${weight.toLocaleString("en")} ${unit} (${share(weight)})`;

function caption(node) {
  const [name, , , cause] = boxes[box[node]];
  return cause ? `${name} (${cause})` : name;
}

function shade(name) {
  let hash = 0;
  for (const letter of name.slice(0, 64)) hash = (hash * 31 + letter.charCodeAt(0)) % 1009;
  return 71 + hash % 12;
}

function element(node, left, width) {
  const [name, , colour, cause] = boxes[box[node]], div = document.createElement("div");
  div.className = colour + (cause ? " unnamed" : "") + (matches[box[node]] ? " match" : "") +
    (depth[node] < depth[zoomed] ? " above" : "");
  div.style.cssText =
    `left:${left}px;width:${width}px;top:${depth[node] * ROW}px;--shade:${shade(name)}%`;
  div.dataset.node = node;
  if (width >= NARROWEST_TEXT) div.textContent = caption(node);
  return div;
}

// Only frames wide enough to see are made, so the work does not grow with the recording.
function draw() {
  const full = graph.clientWidth, scale = full / (total[zoomed] || 1);
  const drawn = document.createDocumentFragment(), queue = [[zoomed, 0]];
  for (let node = parent[zoomed]; node >= 0; node = parent[node]) {
    drawn.prepend(element(node, 0, full));
  }
  let deepest = 0;
  for (let i = 0; i < queue.length && i < MOST_DRAWN; i++) {
    let [node, left] = queue[i];
    drawn.append(element(node, left, i ? total[node] * scale : full));
    deepest = depth[node];
    for (let child = node + 1; child < end[node]; child = end[child]) {
      if (total[child] * scale >= NARROWEST) queue.push([child, left]);
      left += total[child] * scale;
    }
  }
  graph.style.height = `${(deepest + 1) * ROW}px`;
  graph.replaceChildren(drawn);
  reset.disabled = !zoomed;
}

function zoom(node) {
  zoomed = node;
  draw();
}

function describe(node) {
  const [name, module, colour, cause, note] = boxes[box[node]];
  let own = total[node];
  for (let child = node + 1; child < end[node]; child = end[child]) own -= total[child];
  const facts = [`total ${amount(total[node])}`, `self ${amount(own)}`, module, module && colour];
  facts.push(cause ? `${cause}: ${causes[cause]}` : note);
  details.textContent = `${name}\n${facts.filter(Boolean).join("  \u00b7  ")}`;
}

function find() {
  const wanted = search.value.toLowerCase();
  let test = (name) => name.toLowerCase().includes(wanted);
  if (regex.checked) {
    try {
      const pattern = new RegExp(search.value);
      test = (name) => pattern.test(name);
    } catch (error) {
      matched.textContent = error.message;
      return;
    }
  }
  matches = Uint8Array.from(boxes, ([name, , , cause]) =>
    wanted !== "" && (test(name) || cause === wanted));
  matches[box[0]] = 0;
  let weight = 0;
  for (let node = 1; node < count; node = matches[box[node]] ? end[node] : node + 1) {
    if (matches[box[node]]) weight += total[node];
  }
  matched.textContent = wanted && `Matched ${amount(weight)}`;
  draw();
}

const onFrame = (act) => ({ target }) => target.dataset.node && act(Number(target.dataset.node));
graph.addEventListener("click", onFrame(zoom));
graph.addEventListener("mouseover", onFrame(describe));
reset.addEventListener("click", () => zoom(0));
search.addEventListener("input", find);
regex.addEventListener("change", find);
addEventListener("keydown", (event) => {
  if (event.target === search) return;
  if (event.key === "Escape") zoom(0);
  if (event.key === "/") {
    event.preventDefault();
    search.focus();
  }
});
let drawnWidth = graph.clientWidth;
new ResizeObserver(() => {
  if (drawnWidth !== (drawnWidth = graph.clientWidth)) requestAnimationFrame(draw);
}).observe(graph);
find();
