// Long lists, a page at a time.

import { amended, currentQuery, remember } from "./address.js";
import { fill, h } from "./dom.js";
import { integer } from "./format.js";
import { debounced, field, input } from "./forms.js";
import { empty, failure, faint, row, stack, table } from "./layout.js";

/** @typedef {import("./dom.js").Child} Child */

const PAGE_SIZE = 50;

/** @param {string} key @param {string} next @param {number | undefined} total */
function pager(key, next, total) {
  const step = (/** @type {string} */ label, /** @type {string} */ token) =>
    h("a", { class: "button", href: amended({ [key]: token }) }, label);
  const first = currentQuery()[key] && step("First page", "");
  if (!first && !next) return undefined;
  return row(first, next && step("Next page", next), total && faint(`${integer(total)} in all`));
}

/**
 * A list that the broker pages. With `search`, it has a field of that label whose text `load` gets.
 * @template Row
 * @param {{label: string, signal: AbortSignal, search?: string, extras?: Child, whenEmpty: Child,
 *   columns: import("./layout.js").Column<Row>[],
 *   load: (page: {pageSize: number, pageToken?: string}, signal: AbortSignal, text: string) =>
 *     Promise<[Row[], {nextPageToken: string, total?: number}]>}} list
 */
export function pagedList({ label, signal, search, extras, whenEmpty, columns, load }) {
  const results = h("div", { class: "stack", "aria-busy": "true" }, empty("Loading…"));
  const refresh = debounced(signal, async (own) => {
    const { q = "", page } = currentQuery();
    try {
      const [rows, { nextPageToken, total }] = await load(
        { pageSize: PAGE_SIZE, pageToken: page },
        own,
        q,
      );
      const content = table(label, rows, columns, q ? `Nothing matches "${q}".` : whenEmpty);
      fill(results, content, pager("page", nextPageToken, total));
    } catch (error) {
      if (own.aborted) return;
      fill(results, failure(error));
    }
    results.ariaBusy = null;
  });
  const text = input(currentQuery().q, { type: "search" });
  text.addEventListener("input", () => {
    remember({ q: text.value, page: "" });
    results.ariaBusy = "true";
    refresh();
  });
  refresh(0);
  return stack(
    search && h("div", { class: "toolbar" }, field(search, text, { wide: true }), extras),
    results,
  );
}

/**
 * The parts of one thing, such as its partitions, which arrive together.
 * @template Row
 * @param {string} label @param {Row[]} rows @param {import("./layout.js").Column<Row>[]} columns
 * @param {Child} [whenEmpty]
 */
export function longTable(label, rows, columns, whenEmpty) {
  const key = `${label.toLowerCase().replaceAll(" ", "-")}-from`;
  const asked = Number(currentQuery()[key]);
  const start = asked > 0 && asked < rows.length ? asked : 0;
  const end = start + 2 * PAGE_SIZE;
  const next = end < rows.length ? String(end) : "";
  return stack(
    table(label, rows.slice(start, end), columns, whenEmpty),
    pager(key, next, rows.length),
  );
}
