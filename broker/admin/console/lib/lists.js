// Long lists, a page at a time.

import { amended, currentQuery, remember } from "./address.js";
import { post } from "./api.js";
import { fill, h } from "./dom.js";
import { integer } from "./format.js";
import { debounced, field, input } from "./forms.js";
import { empty, failure, faint, row, stack, table } from "./layout.js";

/** @typedef {import("./dom.js").Child} Child */

export const PAGE_SIZE = 50;

/** @param {string} key @param {string} next @param {number | undefined} total */
export function pager(key, next, total) {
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

/** The name under which the address says where a list's page starts. @param {string} label */
const startKey = (label) => `${label.toLowerCase().replaceAll(" ", "-")}-from`;

/**
 * Like `call`, but the broker cuts some of the reply's lists to a page each. `lists` gives the JSON
 * pointer for each list's label. A `-` before the pointer puts the last item first.
 * @template {keyof Api.Calls} Name
 * @param {Name} name @param {Api.Sparse<Api.Calls[Name][0]>} request @param {AbortSignal} signal
 * @param {Record<string, string>} lists
 */
export async function callPaged(name, request, signal, lists) {
  const labels = Object.keys(lists);
  const starts = labels.map((label) => [lists[label], currentQuery()[startKey(label)] ?? "0"]);
  /** @type {{reply: Api.Calls[Name][1], windows: {next: number | null, total: number}[]}} */
  const { reply, windows } = await post(`${name}?${new URLSearchParams(starts)}`, request, signal);
  const windowOf = (/** @type {string} */ label) => windows[labels.indexOf(label)];
  return {
    reply,
    total: (/** @type {string} */ label) => windowOf(label).total,
    /**
     * @template Row
     * @param {string} label @param {Row[]} rows @param {import("./layout.js").Column<Row>[]} columns
     * @param {Child} [whenEmpty]
     */
    table(label, rows, columns, whenEmpty) {
      const { next, total } = windowOf(label);
      const steps = pager(startKey(label), String(next ?? ""), total);
      return stack(table(label, rows, columns, whenEmpty), steps);
    },
  };
}
/**
 * @template {keyof Api.Calls} Name
 * @typedef {Awaited<ReturnType<typeof callPaged<Name>>>} Paged
 */
