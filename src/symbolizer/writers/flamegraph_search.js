// Searching: which frames match, and where they are in a tree of boxes.

const MOST_SEARCH_SECONDS = 10;

/** For each list of texts, which ones its pattern matches. A worker runs this too. */
function testAll(lists) {
  return lists.map(([pattern, texts]) => texts.map((text) => text !== "" && pattern.test(text)));
}

/** Calls back with `Matches` or an `Error`. A search in a worker returns a function to stop it. */
function startSearch(text, isRegex, callBack) {
  const source = isRegex ? text : text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  try {
    new RegExp(source);
  } catch (error) {
    const cause = error.message.split(": ").at(-1); // Chromium's message has more before it
    return callBack(new Error(`Invalid regular expression: ${cause}`));
  }
  // A leading `.*` changes no answer, and each one multiplies the time by a name's length.
  const anywhere = new RegExp(source.replace(/^(\.\*\??)+/, ""), "i");
  // Kinds and statuses match by whole words, or `line` would find all that is inlined.
  const leadingWords = new RegExp(`^(?:${source})\\b`, "i");
  const words = [...new Set([
    ...recordings.flatMap(({ traits }) => traits.flatMap(wordsOf)), ...functions.map(fate),
  ])];
  const lists = [
    [anywhere, data.functions.name],
    [anywhere, functions.map((func) => func.short ??= shortName(func.name))],
    [anywhere, text.includes("/") ? data.modules : data.modules.map(baseName)],
    [leadingWords, words],
  ];
  const finish = ([byName, byShortName, byModule, byWord]) => {
    const matchedWords = new Set(words.filter((_, place) => byWord[place]));
    const byFunction = functions.map((func, id) => byName[id] || byShortName[id] ||
      byModule[data.functions.module[id]] || matchedWords.has(fate(func)));
    callBack(new Matches(byFunction, matchedWords));
  };
  const canBacktrack = isRegex && /[*+?{]/.test(text);
  return canBacktrack ? testInWorker(lists, finish, callBack) : finish(testAll(lists));
}

function wordsOf({ kind, inlined, status }) {
  if (kind === "thread") return [];
  return [kind, inlined && "inlined", status && "unnamed", status].filter(Boolean);
}

/** Only a worker can be stopped in the middle of a regular expression. */
function testInWorker(lists, finish, fail) {
  const script = `${testAll}\nonmessage = ({ data }) => postMessage(testAll(data));`;
  const worker = new Worker(`data:text/javascript,${encodeURIComponent(script)}`);
  const stop = () => {
    clearTimeout(timer);
    worker.onmessage = worker.onerror = null;
    worker.terminate();
  };
  const giveUp = (reason) => {
    stop();
    fail(new Error(reason));
  };
  const timer = setTimeout(giveUp, 1000 * MOST_SEARCH_SECONDS,
    `Stopped after ${MOST_SEARCH_SECONDS} seconds. Try an expression with fewer * and +.`);
  worker.onerror = ({ message }) => giveUp(message ?? "The browser refused to start the search.");
  worker.onmessage = ({ data }) => {
    stop();
    finish(data);
  };
  worker.postMessage(lists);
  return stop;
}

class Matches {
  /** The ids of the functions that have a matching frame. */
  functions = new Set();

  constructor(byFunction, words) {
    this.sides = recordings.map((recording) => this.#find(recording, byFunction, words));
    this.weights = this.sides.map(({ below }) => below[0]);
  }

  #find({ count, frame, frames, parent, total, traits }, byFunction, words) {
    const byTraits = traits.map((one) => wordsOf(one).some((word) => words.has(word)));
    const byFrame = frames.function.map((id, row) =>
      byFunction[id] || byTraits[frames.traits[row]]);
    byFrame.forEach((isMatch, row) => isMatch && this.functions.add(frames.function[row]));
    const above = new Uint8Array(count); // whether a node, or any caller of it, matches
    const below = new Float64Array(count); // the weight of its stacks that match from there down
    for (let node = 1; node < count; node++) {
      above[node] = above[parent[node]] || byFrame[frame[node]];
    }
    for (let node = count - 1; node; node--) {
      if (byFrame[frame[node]]) below[node] = total[node];
      below[parent[node]] += below[node];
    }
    return { byFrame, above, below };
  }

  has(box) {
    return this.sides.some(({ byFrame }, side) =>
      [...box.nodes[side].keys()].some((node) => byFrame[recordings[side].frame[node]]));
  }

  /** The share of the stacks that match in a box or under it, summed over the recordings. */
  within(box) {
    return sum(this.sides.map(({ above, below }, side) => {
      let matched = 0;
      for (const [node, weight] of box.nodes[side]) {
        matched += box.isInverted && node ? above[node] * weight : below[node];
      }
      return recordings[side].share(matched);
    }));
  }

  /** The matching boxes under a root, heaviest first, without those under another match. */
  *boxes(root) {
    const waiting = [{ box: root }]; // by ascending share
    while (waiting.length) {
      const { box } = waiting.pop();
      if (this.has(box)) {
        yield box;
        continue;
      }
      for (const child of box.children) {
        const share = this.within(child);
        if (!share) continue;
        const place = waiting.findLastIndex((other) => other.share <= share) + 1;
        waiting.splice(place, 0, { box: child, share });
      }
    }
  }
}
