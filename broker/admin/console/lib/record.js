// Shows records, and what a rule makes of them.

import { difference } from "./difference.js";
import { fill, h } from "./dom.js";
import { bytes, counted, indented, time } from "./format.js";
import { badge, code, empty, faint, notice, row, snippet, stack, table } from "./layout.js";

const LINE_CHARACTERS = 240;

/** @param {Api.Content | undefined} content @param {number} length */
function line(content, length = LINE_CHARACTERS) {
  if (!content) return faint("null");
  const text = content.text.length > length ? `${content.text.slice(0, length)}…` : content.text;
  return [
    content.encoding === "ENCODING_BASE64" && faint("base64 "),
    code(text),
    !text && faint("empty"),
  ];
}

/** @param {string} name @param {Api.Content | undefined} content */
function inFull(name, content) {
  if (!content) return faint(`${name}: null`);
  /** @type {Partial<Record<Api.Encoding, string>>} */
  const forms = { ENCODING_BASE64: ", as base64", ENCODING_SCHEMA: ", decoded by its schema" };
  const how = forms[content.encoding];
  return [
    faint(
      `${name}: ${bytes(content.sizeBytes)}`,
      how,
      content.truncated && ", cut off here. A download has all of it.",
    ),
    content.fault && notice(`It was not decoded by a schema: ${content.fault}`, "warn"),
    snippet(indented(content.text)),
  ];
}

/** The value in one line, which opens to show all of the record. @param {Api.Record} record */
function opening(record) {
  const content = stack();
  const toggle = () =>
    fill(
      content,
      inFull("Value", record.value),
      inFull("Key", record.key),
      record.headers.map((it) =>
        h("div", {}, faint("Header "), code(it.name), " = ", line(it.value, Infinity)),
      ),
    );
  return h("details", { toggle }, h("summary", {}, line(record.value)), content);
}

/** @type {import("./layout.js").Column<Api.Record>[]} */
export const RECORD_COLUMNS = [
  ["Time", (it) => time(it.timestampUnixMs)],
  ["Partition", (it) => it.partition, "number"],
  ["Offset", (it) => it.offset, "number"],
  ["Key", (it) => line(it.key, 40)],
  ["Value", opening],
];

/** @param {Api.Record | undefined} record */
function asText(record) {
  const headers = (record?.headers ?? []).map(
    (it) => `header ${it.name}: ${it.value?.text ?? null}`,
  );
  const key = record?.key ? [`key: ${record.key.text}`] : [];
  return [...key, ...headers, indented(record?.value?.text ?? "null")].join("\n");
}

/** Each verdict's name here, and its tone. @type {Record<string, [string, import("./layout.js").Tone]>} */
const VERDICTS = {
  passed: ["kept", "good"],
  refused: ["refused", "bad"],
  dropped: ["left out", "warn"],
  rewritten: ["masked", ""],
  moved: ["moved", ""],
  unreadable: ["unreadable", "bad"],
  failed: ["failed", "bad"],
};

/** @param {Api.PreviewedRecord} record @param {string} signs */
function side({ before, after, verdict, detail }, signs) {
  if (after) return h("pre", {}, difference(asText(before), asText(after), signs));
  if (signs === " -") return before && opening(before);
  return verdict === "passed" ? faint("Unchanged") : detail || faint("Not shown");
}

/** The counts of the verdicts, which also choose the records that are listed. @param {Api.PreviewedRecord[]} records */
export function verdicts(records) {
  if (records.length === 0)
    return empty("The topic has no records to try it on. Produce some first.");
  const list = stack();
  const show = (/** @type {string} */ only) => {
    for (const choice of choices) choice.className = choice.value === only ? "primary" : "";
    for (const choice of choices) choice.ariaPressed = String(choice.value === only);
    fill(
      list,
      table(
        "Before and after",
        records.filter((it) => !only || it.verdict === only),
        [
          ["Verdict", (it) => badge(...(VERDICTS[it.verdict] ?? [it.verdict, ""]))],
          ["Partition", (it) => it.before?.partition, "number"],
          ["Offset", (it) => it.before?.offset, "number"],
          ["Before", (it) => side(it, " -")],
          ["After", (it) => side(it, " +")],
        ],
      ),
    );
  };
  const choice = (/** @type {string} */ value, /** @type {string} */ label) =>
    h("button", { type: "button", value, click: () => show(value) }, label);
  const choices = [choice("", `The newest ${counted(records.length, "record")}`)];
  for (const [verdict, [name]] of Object.entries(VERDICTS)) {
    const count = records.filter((it) => it.verdict === verdict).length;
    if (count) choices.push(choice(verdict, `${count} ${name}`));
  }
  show("");
  return stack(row(choices), list);
}

/** Repeats an expression with a mark where the message says that it is wrong. @param {string} expression @param {string} message */
export function markedMistake(expression, message) {
  const place = /at (?:line (\d+), )?column (\d+)/.exec(message);
  if (!place) return undefined;
  // The broker counts characters, and not UTF-16 units.
  const characters = [...(expression.split("\n")[Number(place[1] ?? 1) - 1] ?? "")];
  const rest = characters.splice(Number(place[2]) - 1).join("");
  const wrong = /^(\w+|.)/u.exec(rest)?.[0] ?? "";
  return snippet(
    characters.join(""),
    h("mark", {}, wrong || "\u00a0\u00a0"),
    rest.slice(wrong.length),
  );
}
