// The address holds all that a page shows, so it can be shared and the back button works.

/** @typedef {Record<string, string | undefined>} Query */
/** @typedef {{query: Query, signal: AbortSignal}} Visit The signal aborts when the page is left. */

/** @param {string} page @param {Query} query */
export function address(page, query = {}) {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) if (value) search.set(name, value);
  return `/console/${page}${search.size ? `?${search}` : ""}`;
}

export const currentPage = () => location.pathname.slice("/console/".length);

/** @returns {Query} */
export const currentQuery = () => Object.fromEntries(new URLSearchParams(location.search));

/** This page's address, with some changes. @param {Query} changes */
export const amended = (changes) => address(currentPage(), { ...currentQuery(), ...changes });

/** Notes a change that the page has already made. @param {Query} changes */
export const remember = (changes) => history.replaceState(null, "", amended(changes));

/** @param {string} url */
export function go(url) {
  if (url !== location.pathname + location.search) history.pushState(null, "", url);
  reload();
}

export const reload = () => void dispatchEvent(new Event("visit"));
