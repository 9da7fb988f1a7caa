// Saves records as a file.

import { h } from "./dom.js";

/** @param {string} name @param {string} type @param {string[]} lines */
function save(name, type, lines) {
  const url = URL.createObjectURL(new Blob(lines, { type }));
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** @param {Api.Content | undefined} content */
const jsonOf = (content) =>
  JSON.stringify(
    content?.encoding === "ENCODING_BASE64" ? { base64: content.text } : (content?.text ?? null),
  );

/** @param {Api.Record} record */
const headersOf = (record) =>
  `[${record.headers.map((it) => `[${JSON.stringify(it.name)},${jsonOf(it.value)}]`)}]`;

/** The lines are those of `tidegate consume -o json`. @param {string} topic @param {Api.Record[]} records */
export function saveAsJson(topic, records) {
  const lines = records.map(
    (it) =>
      `{"partition":${it.partition},"offset":${it.offset},"timestamp":${it.timestampUnixMs},` +
      `"key":${jsonOf(it.key)},"value":${jsonOf(it.value)},"headers":${headersOf(it)}}\n`,
  );
  save(`${topic}.jsonl`, "application/jsonl", lines);
}

/**
 * An apostrophe keeps a spreadsheet from running a text as a formula, and from rounding a number.
 * @param {string} text
 */
function cell(text) {
  const isUnsafe = /^[\s\p{C}]*[-=+@＝＋－＠]|^[\t\r\n]|^\d{16,}$/u.test(text);
  return `"${isUnsafe ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

/** @param {string} topic @param {Api.Record[]} records */
export function saveAsCsv(topic, records) {
  const rows = records.map((it) => [
    String(it.partition),
    it.offset,
    it.timestampUnixMs,
    it.key?.text ?? "",
    it.value?.text ?? "",
    headersOf(it),
  ]);
  const all = [["partition", "offset", "timestamp", "key", "value", "headers"], ...rows];
  // Without the byte order mark, Excel would not read it as UTF-8.
  save(`${topic}.csv`, "text/csv", ["\ufeff", ...all.map((cells) => `${cells.map(cell)}\r\n`)]);
}
