// Turns values into text for people.

import { h } from "./dom.js";

export const UNKNOWN = "–";

/** Exact at any size. @param {string | number | bigint | undefined} value */
export const integer = (value) =>
  value === undefined ? UNKNOWN : BigInt(value).toLocaleString("en-US");

/** @param {number | undefined} value */
export const rounded = (value) =>
  value?.toLocaleString("en-US", { maximumFractionDigits: value < 100 ? 1 : 0 }) ?? UNKNOWN;

/** @param {string | number | bigint} count @param {string} noun */
export const counted = (count, noun) =>
  `${integer(count)} ${noun}${BigInt(count) === 1n ? "" : "s"}`;

/** @param {string | number | undefined} size */
export function bytes(size) {
  if (size === undefined) return UNKNOWN;
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, Number(size))) / 10));
  return `${rounded(Number(size) / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** In the browser's time zone. A record may claim a time that no calendar has. @param {string} ms */
export function time(ms) {
  const date = new Date(Number(ms));
  if (Number(ms) < 0 || Number.isNaN(date.getTime())) return ms;
  const exact = date.toISOString();
  return h("time", { datetime: exact, title: `${exact} (${ms})` }, date.toLocaleString("sv-SE"));
}

/** `MODE_SHADOW` is `shadow`. @param {string} value @param {string} prefix */
export const word = (value, prefix) =>
  value
    .slice(prefix.length + 1)
    .toLowerCase()
    .replaceAll("_", "-");

/** @param {(string | undefined)[]} values */
export const sum = (values) => values.reduce((total, it) => total + BigInt(it ?? 0), 0n);

/** Indents JSON by its tokens, because parsing it would round large numbers. @param {string} text */
export function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (["{", "[", ","].includes(token)) return token + newLine();
    if (token === "}" || token === "]") return newLine() + token;
    return token === ":" ? ": " : token.trim();
  });
}

/** Reads lines of `NAME=VALUE`. @param {string} text @returns {[string, string][]} */
export function pairs(text) {
  return text
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => {
      const at = line.indexOf("=");
      if (at < 1) throw new Error(`"${line}" is not of the form NAME=VALUE.`);
      return [line.slice(0, at).trim(), line.slice(at + 1)];
    });
}

/** Reads a whole number without rounding it. @param {string} text @param {string} what */
export function whole(text, what) {
  if (!/^-?\d{1,19}$/.test(text.trim())) throw new Error(`${what} must be a whole number.`);
  return text.trim();
}

/** Reads a count or an index, or nothing. @param {string | undefined} text @param {string} what */
export function optionalCount(text, what) {
  if (text && !/^\d{1,9}$/.test(text.trim()))
    throw new Error(`${what} must be 0 or more, in digits.`);
  return text ? Number(text) : undefined;
}

/** Reads what a `datetime-local` field holds, as Unix milliseconds. @param {string} text */
export function moment(text) {
  if (Number.isNaN(Date.parse(text))) throw new Error("Give a date and a time.");
  return String(Date.parse(text));
}
