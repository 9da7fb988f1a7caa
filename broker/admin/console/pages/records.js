// Reads, searches and follows a topic's records.

import { address, go } from "../lib/address.js";
import { call, messageOf, pause } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { saveAsCsv, saveAsJson } from "../lib/download.js";
import { counted, integer, moment, optionalCount, whole } from "../lib/format.js";
import { button, field, form, input, select, submit } from "../lib/forms.js";
import { empty, failure, faint, notice, row, stack, table, tableRow } from "../lib/layout.js";
import { markedMistake, RECORD_COLUMNS } from "../lib/record.js";

/** @typedef {import("../lib/address.js").Query} Query */

const PAGE_RECORDS = 50;
/** Following drops the oldest beyond this, and paging starts a new list. */
const MAX_RECORDS = 1000;
/** A search then stops, until the person asks it to go on. */
const SEARCH_MS = 60_000;
const FOLLOW_MS = 1000;

/** @param {string} topic @param {import("../lib/address.js").Visit} visit */
export function records(topic, { query, signal }) {
  try {
    return stack(searchForm(topic, query), new Results(requestOf(topic, query), signal).element);
  } catch (error) {
    return stack(searchForm(topic, query), failure(error));
  }
}

/** @param {string} topic @param {Query} query @returns {Api.Sparse<Api.ReadRecordsRequest>} */
function requestOf(topic, { from, at = "", partition, key, header, text, expression }) {
  return {
    topic,
    partition: optionalCount(partition, "The partition"),
    ...(from === "oldest" && { offset: "0" }),
    ...(from === "offset" && { offset: whole(at, "The offset") }),
    ...(from === "time" && { timeUnixMs: whole(at, "The time") }),
    follow: from === "live",
    search: { key, header, text, expression },
  };
}

/** @param {string} name @param {Query} query */
function searchForm(name, query) {
  const starts = {
    "": "Newest first",
    oldest: "Oldest first",
    offset: "From an offset",
    time: "From a time",
    live: "Follow live",
  };
  const from = select(starts, query.from);
  const offset = input(query.from === "offset" ? query.at : "", { inputmode: "numeric" });
  // The address has Unix time, so that it means the same in another time zone.
  const local = query.from === "time" ? new Date(Number(query.at)).toLocaleString("sv-SE") : "";
  const time = input(local.replace(" ", "T"), { type: "datetime-local", step: 1 });
  const [offsetField, timeField] = [field("Offset", offset), field("Time", time, { wide: true })];
  const showStart = () => {
    offsetField.hidden = from.value !== "offset";
    timeField.hidden = from.value !== "time";
  };
  from.addEventListener("change", showStart);
  showStart();
  const boxes = {
    partition: input(query.partition, { inputmode: "numeric", placeholder: "All" }),
    key: input(query.key),
    header: input(query.header, { placeholder: "name=value" }),
    text: input(query.text),
    expression: input(query.expression, { class: "code", placeholder: "value.amount > 100" }),
  };
  const search = () => {
    const at =
      from.value === "time" ? moment(time.value) : from.value === "offset" ? offset.value : "";
    const values = Object.fromEntries(Object.entries(boxes).map(([key, box]) => [key, box.value]));
    go(address("topic", { name, from: from.value, at, ...values }));
  };
  return form(
    search,
    h(
      "div",
      { class: "toolbar" },
      field("Read", from),
      offsetField,
      timeField,
      field("Partition", boxes.partition),
      field("Key", boxes.key),
      field("Header", boxes.header),
      field("Text", boxes.text),
      field("CEL expression", boxes.expression, { wide: true }),
      submit("Search"),
    ),
  );
}

/** @param {Api.Record} record */
const isCutOff = ({ key, value, headers }) =>
  [key, value, ...headers.map((it) => it.value)].some((it) => it?.truncated);

/** The records found so far, and the steps that find more. */
class Results {
  /** @type {Api.Record[]} */
  found = [];
  /** @type {Api.OffsetRange[] | undefined} */
  ranges;
  scanned = 0n;
  unreadable = 0n;
  unreadableReason = "";
  failures = new Set();
  /** Set while steps are being taken. @type {AbortController | undefined} */
  running;

  status = faint();
  progress = h("progress", { "aria-label": "Share of the offsets that were searched" });
  toggle = button("Stop", () => (this.running ? this.running.abort() : this.run()));
  downloads = [
    button("Download JSON", () => this.save(saveAsJson)),
    button("Download CSV", () => this.save(saveAsCsv)),
  ];
  warnings = stack();
  fault = stack();
  list = stack();

  /** @param {Api.Sparse<Api.ReadRecordsRequest>} request @param {AbortSignal} signal */
  constructor(request, signal) {
    this.request = request;
    this.signal = signal;
    this.status.role = "status";
    const controls = row(this.toggle, this.downloads, this.progress, this.status);
    this.element = stack(controls, this.fault, this.warnings, this.list);
    this.run();
  }

  get isDone() {
    return this.ranges?.length === 0 && !this.request.follow;
  }

  async run() {
    this.running = new AbortController();
    const signal = AbortSignal.any([this.signal, this.running.signal]);
    const { follow } = this.request;
    if (!follow && this.found.length >= MAX_RECORDS) [this.found, this.list.textContent] = [[], ""];
    const [wanted, deadline] = [this.found.length + PAGE_RECORDS, Date.now() + SEARCH_MS];
    fill(this.fault);
    try {
      while (!this.isDone && (follow || (this.found.length < wanted && Date.now() < deadline))) {
        this.report();
        const limit = follow ? 500 : wanted - this.found.length;
        const step = await call(
          "RecordService/ReadRecords",
          { ...this.request, ranges: this.ranges, limit },
          signal,
        );
        this.take(step);
        const hasCaughtUp = follow && this.remaining() === 0n;
        const isStuck = step.failures.length > 0 || (follow && step.scanned === "0");
        await pause(
          Math.max(step.throttleMs, follow && (hasCaughtUp || isStuck) ? FOLLOW_MS : 0),
          signal,
        );
      }
    } catch (error) {
      const mistake = markedMistake(this.request.search?.expression ?? "", messageOf(error));
      if (!signal.aborted) fill(this.fault, failure(error), mistake);
    }
    this.running = undefined;
    this.report();
  }

  /** @param {Api.ReadRecordsResponse} step */
  take(step) {
    const { follow } = this.request;
    this.ranges = step.ranges;
    this.scanned += BigInt(step.scanned);
    this.unreadable += BigInt(step.unreadable);
    this.unreadableReason ||= step.unreadableReason;
    if (follow) this.failures.clear();
    for (const it of step.failures) this.failures.add(it);
    const added = follow ? step.records.toReversed() : step.records;
    this.found = follow
      ? [...added, ...this.found].slice(0, MAX_RECORDS)
      : [...this.found, ...added];
    // Rows are only added, so that one that is open stays open.
    const body = this.list.querySelector("tbody");
    if (!body)
      return void (added.length && fill(this.list, table("Records", added, RECORD_COLUMNS)));
    body[follow ? "prepend" : "append"](...added.map((it) => tableRow(it, RECORD_COLUMNS)));
    while (body.rows.length > this.found.length) body.deleteRow(-1);
  }

  remaining() {
    const lengths = (this.ranges ?? []).map((it) => BigInt(it.end) - BigInt(it.start));
    return lengths.reduce((total, it) => total + (it > 0n ? it : 0n), 0n);
  }

  report() {
    const { follow, search = {} } = this.request;
    const [left, isSearch] = [this.remaining(), Object.values(search).some(Boolean)];
    const state = this.running
      ? follow
        ? "Following."
        : "Reading…"
      : this.isDone
        ? "That is all."
        : "";
    fill(
      this.status,
      `${counted(this.found.length, "record")}. `,
      state,
      left > 0n && ` ${counted(left, "offset")} left.`,
    );
    this.progress.hidden = !isSearch || Boolean(follow) || this.isDone || !this.ranges;
    this.progress.value = Number(this.scanned) / Number(this.scanned + left || 1n);
    this.element.ariaBusy = this.running && !follow ? "true" : null;
    this.toggle.hidden = this.isDone;
    fill(
      this.toggle,
      this.running ? "Stop" : follow ? "Follow again" : isSearch ? "Search on" : "Read more",
    );
    for (const it of this.downloads) it.disabled = this.found.length === 0;
    fill(
      this.warnings,
      [...this.failures].map((it) => notice(it, "warn")),
      this.unreadable > 0n &&
        notice(
          `The expression failed on ${integer(this.unreadable)} of the records. The first reason: ${this.unreadableReason}`,
          "warn",
        ),
    );
    if (this.found.length > 0) return;
    const nothing =
      this.isDone && (isSearch ? "No record matches." : "There are no records here yet.");
    const waiting = follow && this.running && this.ranges && "Waiting for records…";
    fill(this.list, (nothing || waiting) && empty(nothing || waiting));
  }

  /** Reads the records that were cut off again, in full. @param {typeof saveAsJson} saveAs */
  async save(saveAs) {
    const { topic = "" } = this.request;
    const inFull = async (/** @type {Api.Record} */ { partition, offset }) => {
      const request = { topic, partition, offset, limit: 1, whole: true };
      const [again] = (await call("RecordService/ReadRecords", request, this.signal)).records;
      if (again?.offset !== offset)
        throw new Error(`Offset ${offset} of partition ${partition} can no longer be read.`);
      return again;
    };
    try {
      const all = [];
      for (const record of [...this.found])
        all.push(isCutOff(record) ? await inFull(record) : record);
      saveAs(topic, all);
    } catch (error) {
      fill(this.fault, failure(error));
    }
  }
}
