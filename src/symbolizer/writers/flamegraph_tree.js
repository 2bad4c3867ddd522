"use strict";
// The recordings, and the trees of boxes that are grown from them. Nothing here touches the page.

const data = JSON.parse(document.getElementById("data").textContent);
const functions = data.functions.name.map((name, id) =>
  ({ id, name, module: data.modules[data.functions.module[id]] }));

/** A call tree with a node for each source line. Node 0 is the root, and callers come first. */
class Recording {
  constructor({ unit, traits, files, frames, stacks }) {
    Object.assign(this, { unit, traits, files, frames });
    this.count = stacks.frames.length + 1;
    this.frame = new Int32Array(this.count).fill(-1);
    this.frame.set(stacks.frames, 1);
    this.parent = new Int32Array(this.count);
    this.end = new Int32Array(this.count).fill(this.count); // the first node after its callees
    this.self = new Float64Array(this.count);
    const path = [0];
    let node = 0;
    stacks.weight.forEach((weight, stack) => {
      while (path.length > stacks.shared[stack] + 1) this.end[path.pop()] = node + 1;
      for (let left = stacks.added[stack]; left; left--) {
        this.parent[++node] = path.at(-1);
        path.push(node);
      }
      this.self[node] = weight;
    });
    this.total = this.self.slice();
    for (; node; node--) this.total[this.parent[node]] += this.total[node];
    this.#weighFunctions();
  }

  #weighFunctions() {
    this.functionSelf = new Float64Array(functions.length);
    this.functionTotal = new Float64Array(functions.length);
    const countedUntil = new Int32Array(functions.length); // so that recursion counts once
    for (let node = 1; node < this.count; node++) {
      if (!this.parent[node]) continue; // a thread
      const id = this.functionOf(node);
      this.functionSelf[id] += this.self[node];
      if (node < countedUntil[id]) continue;
      this.functionTotal[id] += this.total[node];
      countedUntil[id] = this.end[node];
    }
  }

  functionOf(node) {
    return this.frames.function[this.frame[node]];
  }

  share(weight) {
    return weight / (this.total[0] || 1);
  }

  /** The weight of the stacks by their outermost call of a function, or by their innermost. */
  calls(id, byInnermost) {
    const calls = new Map(), open = [];
    for (let node = 1; node < this.count; node++) {
      if (this.functionOf(node) !== id) continue;
      while (node >= this.end[open.at(-1)]) open.pop();
      if (open.length) addTo(calls, open.at(-1), -this.total[node]);
      calls.set(node, this.total[node]);
      if (byInnermost) open.push(node);
      else node = this.end[node] - 1;
    }
    return calls;
  }
}

/** One recording, or those before and after a change. */
const recordings = Object.values(data.recordings).map((columns) => new Recording(columns));
const isChange = recordings.length > 1;

function addTo(weights, key, weight) {
  weights.set(key, (weights.get(key) ?? 0) + weight);
}

function sum(numbers) {
  let total = 0;
  for (const number of numbers) total += number;
  return total;
}

/** A function on one path of calls. For each recording, `nodes` maps its nodes to their weight. */
class Box {
  #children;

  constructor(func, parent, isInverted) {
    Object.assign(this, { func, parent, isInverted });
    this.depth = parent ? parent.depth + 1 : 0;
    this.nodes = recordings.map(() => new Map());
    this.weights = recordings.map(() => 0);
  }

  /** The root of a graph: of the whole recording, or of one function's callers or callees. */
  static root(func, isInverted) {
    const root = new Box(func, null, isInverted);
    recordings.forEach((recording, side) => {
      const calls = func ? recording.calls(func.id, isInverted) : [[0, recording.total[0]]];
      for (const [node, weight] of calls) root.#add(side, node, weight);
    });
    return root;
  }

  #add(side, node, weight) {
    if (!weight) return;
    addTo(this.nodes[side], node, weight);
    this.weights[side] += weight;
  }

  /** Its callees, or if inverted its callers. They are made on first use. */
  get children() {
    if (this.#children) return this.#children;
    const boxes = new Map();
    recordings.forEach((recording, side) => {
      const { parent, end, self, total } = recording;
      const add = (node, weight) => {
        const id = recording.functionOf(node);
        if (!boxes.has(id)) boxes.set(id, new Box(functions[id], this, this.isInverted));
        boxes.get(id).#add(side, node, weight);
      };
      for (const [node, weight] of this.nodes[side]) {
        if (!this.isInverted) {
          for (let child = node + 1; child < end[node]; child = end[child]) {
            add(child, total[child]);
          }
        } else if (!node) {
          self.forEach((weight, leaf) => weight && add(leaf, weight));
        } else if (parent[node]) {
          add(parent[node], weight);
        }
      }
    });
    return (this.#children = [...boxes.values()]);
  }

  /** The boxes from the root down to this one. */
  get path() {
    const path = [];
    for (let box = this; box; box = box.parent) path.push(box);
    return path.reverse();
  }

  /** The box that these function ids lead to, as far as they lead. */
  descend(ids) {
    let box = this;
    for (const id of ids) {
      const child = box.children.find(({ func }) => func.id === id);
      if (!child) break;
      box = child;
    }
    return box;
  }

  /** Its weight in one recording by `keyOf(frame)`, as pairs, heaviest first. */
  weightsBy(side, keyOf) {
    const weights = new Map();
    for (const [node, weight] of this.nodes[side]) {
      if (node) addTo(weights, keyOf(recordings[side].frame[node]), weight);
    }
    return [...weights].sort((a, b) => b[1] - a[1]);
  }
}
