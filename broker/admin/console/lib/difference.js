// Compares two texts by their lines.

import { h } from "./dom.js";

/** Beyond this many pairs of lines, it no longer looks for the shortest difference. */
const MAX_COMPARISONS = 4_000_000;

/** @typedef {[" " | "-" | "+", string]} Line */

/** @param {string[]} old @param {string[]} now @returns {Line[]} */
function changes(old, now) {
  const width = now.length + 1;
  const isSmall = old.length * now.length <= MAX_COMPARISONS;
  // The length of the longest common subsequence from each pair of places on.
  const common = new Uint32Array(isSmall ? (old.length + 1) * width : 0);
  for (let i = old.length - 1; isSmall && i >= 0; i--) {
    for (let j = now.length - 1; j >= 0; j--) {
      const at = i * width + j;
      common[at] =
        old[i] === now[j]
          ? common[at + width + 1] + 1
          : Math.max(common[at + width], common[at + 1]);
    }
  }
  /** @type {Line[]} */
  const lines = [];
  for (let i = 0, j = 0; i < old.length || j < now.length; ) {
    const prefersAdding = common[(i + 1) * width + j] < common[i * width + j + 1];
    if (old[i] === now[j]) {
      lines.push([" ", old[i++]]);
      j++;
    } else if (i === old.length || (j < now.length && prefersAdding)) lines.push(["+", now[j++]]);
    else lines.push(["-", old[i++]]);
  }
  return lines;
}

/**
 * `signs` chooses the lines: `" -"` gives the old text, `" +"` the new one, and `" -+"` both.
 * @param {string} before @param {string} after @param {string} signs
 */
export function difference(before, after, signs) {
  // A comma that comes or goes with the line after it is no change.
  const [old, now] = [before, after].map((text) => text.split("\n"));
  const bare = (/** @type {string[]} */ lines) => lines.map((line) => line.replace(/,$/, ""));
  let [i, j] = [0, 0];
  return changes(bare(old), bare(now)).map(([sign]) => {
    const [was, is] = [sign === "+" ? "" : old[i++], sign === "-" ? "" : now[j++]];
    const line = `${sign} ${sign === "-" || !signs.includes("+") ? was : is}\n`;
    return (
      signs.includes(sign) && (sign === " " ? line : h(sign === "-" ? "del" : "ins", {}, line))
    );
  });
}
