// The parts that pages are made of.

import { address } from "./address.js";
import { Failure, messageOf } from "./api.js";
import { fill, h, landmark } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"" | "good" | "warn" | "bad"} Tone */
/**
 * A heading, a cell's content, and whether that is a number.
 * @template Row
 * @typedef {[string, (row: Row) => Child, "number"?]} Column
 */

/** @param {Child[]} children */
export const stack = (...children) => h("div", { class: "stack" }, children);

/** @param {Child[]} children */
export const row = (...children) => h("div", { class: "row" }, children);

/** @param {Child} title @param {Child} actions @param {Child[]} children */
export const page = (title, actions, ...children) =>
  stack(row(h("h1", { tabindex: -1 }, title), actions), children);

/** @param {string} title @param {Child[]} children */
export const section = (title, ...children) =>
  h("section", { class: "stack" }, h("h2", {}, title), children);

/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) =>
  h("section", { class: "card stack" }, h("h2", {}, title), children);

/** @param {Child} text @param {Tone} tone */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {Child} text @param {Tone} tone */
export const notice = (text, tone = "") => h("p", { class: `notice ${tone}` }, text);

/** @param {Child[]} text */
export const faint = (...text) => h("span", { class: "faint" }, text);

/** @param {Child[]} text */
export const code = (...text) => h("code", {}, text);

/** @param {Child[]} text */
export const snippet = (...text) => h("pre", { class: "snippet" }, text);

/** @param {Child} text */
export const empty = (text) => h("p", { class: "card empty" }, text);

/** A link to the page of one thing. @param {string} kind @param {string} name */
export const link = (kind, name) => h("a", { href: address(kind, { name }) }, name);

/** @param {string} kind @param {string[]} names @param {number} total */
export const links = (kind, names, total = names.length) =>
  row(
    names.slice(0, 3).map((name) => link(kind, name)),
    total > 3 && faint(`+${total - 3}`),
  );

/** @param {unknown} error */
export function failure(error) {
  const isForbidden = error instanceof Failure && error.status === 403;
  const text = isForbidden ? `You lack the right: ${error.message}` : messageOf(error);
  return h("p", { class: "notice bad", role: "alert" }, text);
}

/** @param {Record<string, Child>} entries */
export function figures(entries) {
  const tiles = Object.entries(entries).map(([name, it]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, it)),
  );
  return h("dl", { class: "figures" }, tiles);
}

/**
 * A column without a heading holds buttons.
 * @template Row
 * @param {string} label @param {Row[]} rows @param {Column<Row>[]} columns @param {Child} whenEmpty
 */
export function table(label, rows, columns, whenEmpty = "There are none.") {
  if (rows.length === 0) return empty(whenEmpty);
  const heads = columns.map(([name, , kind]) =>
    h("th", { scope: "col", class: kind }, name || h("span", { class: "unseen" }, "Actions")),
  );
  const body = h(
    "tbody",
    {},
    rows.map((it) => tableRow(it, columns)),
  );
  const content = h("table", {}, h("thead", {}, h("tr", {}, heads)), body);
  return h("div", { class: "scroller", role: "group", "aria-label": label, tabindex: 0 }, content);
}

/** @template Row @param {Row} item @param {Column<Row>[]} columns */
export const tableRow = (item, columns) =>
  h(
    "tr",
    {},
    columns.map(([, cell, kind]) => h("td", { class: kind }, cell(item))),
  );

/**
 * @param {string} current @param {Record<string, string>} names
 * @param {(key: string) => string} addressOf @param {string} label
 */
export function tabs(current, names, addressOf, label = "Parts of this page") {
  const all = Object.entries(names).map(([key, name]) =>
    h("a", { href: addressOf(key), "aria-current": key === current && "page" }, name),
  );
  return h("nav", { class: "tabs", "aria-label": label }, all);
}

/** A part of a page that loads, and fails, by itself. @param {() => Promise<Child>} load */
export function later(load) {
  const place = h("div", { class: "stack", "aria-busy": "true" }, empty("Loading…"));
  load()
    .catch(failure)
    .then((content) => fill(place, content).removeAttribute("aria-busy"));
  return place;
}

let toastTimer = 0;

/** Says that something was done. @param {string} text */
export function toast(text) {
  fill(landmark("toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(landmark("toast")), 6000);
}
