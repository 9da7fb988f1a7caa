// Groups, their lag, and resetting their offsets.

import { address, go, reload } from "../lib/address.js";
import { call } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { counted, integer, moment, optionalCount, sum, UNKNOWN, whole } from "../lib/format.js";
import { ask, button, destructive, field, input, select } from "../lib/forms.js";
import {
  badge,
  code,
  faint,
  figures,
  link,
  links,
  notice,
  page,
  section,
  stack,
  table,
} from "../lib/layout.js";
import { callPaged, pagedList } from "../lib/lists.js";

/** @typedef {import("../lib/address.js").Visit} Visit */

const MAX_PREVIEWED = 200;

/** @param {string | undefined} state */
const stateOf = (state) =>
  badge(state, state === "Stable" ? "good" : state === "Empty" ? "" : "warn");

/** @param {string | undefined} ms */
const age = (ms) => (ms === undefined ? UNKNOWN : `${integer(BigInt(ms) / 1000n)} s ago`);

/** @param {Visit} visit */
export function groups({ signal }) {
  return page(
    "Groups",
    [],
    pagedList({
      label: "Groups",
      signal,
      search: "Find a group",
      whenEmpty:
        "There is no group that you may see. One appears when a consumer joins it or commits an offset.",
      load: (page, signal, nameContains) =>
        call("MonitorService/ListGroupFigures", { ...page, nameContains }, signal).then((it) => [
          it.groups,
          it,
        ]),
      columns: [
        ["Name", (/** @type {Api.ListGroupFiguresResponse_Group} */ it) => link("group", it.name)],
        ["State", (it) => stateOf(it.state)],
        ["Protocol", (it) => it.protocol],
        ["Topics", (it) => links("topic", it.topics)],
        ["Members", (it) => integer(it.members), "number"],
        ["Lag", (it) => integer(it.lag), "number"],
      ],
    }),
  );
}

/** @param {Visit} visit */
export async function group({ query: { name = "" }, signal }) {
  const lists = { Offsets: "/offsets", Members: "/members" };
  const load = () => callPaged("GroupService/GetGroup", { name }, signal, lists);
  const paged = await load();
  const { group, members, offsets } = paged.reply;
  const isQueue = group?.protocol === "share";
  const lag = isQueue ? "Backlog" : "Lag";
  const remove = destructive({
    verb: "Delete",
    what: `the group ${name}`,
    stakes: async () => `It has ${counted((await load()).total("Offsets"), "committed offset")}.`,
    loss: "Its offsets will be lost, so its consumers would start afresh.",
    act: () => call("GroupService/DeleteGroup", { name }),
    done: `Deleted ${name}.`,
    next: () => go(address("groups")),
  });
  // This page may show only the first topic's offsets.
  const askReset = () =>
    call("GroupService/GetGroup", { name }, signal).then(
      (whole) => reset(name, whole.offsets),
      () => reset(name, offsets),
    );
  return page(
    name,
    [button("Refresh", reload), button("Reset offsets", askReset), remove],
    figures({
      State: stateOf(group?.state),
      Protocol: group?.protocol,
      Members: integer(paged.total("Members")),
      [lag]: integer(paged.reply.lag),
    }),
    section(
      "Offsets",
      paged.table(
        "Offsets",
        offsets,
        [
          ["Topic", (it) => link("topic", it.topic)],
          ["Partition", (it) => it.partition, "number"],
          [isQueue ? "Start" : "Committed", (it) => it.offset ?? UNKNOWN, "number"],
          ["End", (it) => it.endOffset ?? UNKNOWN, "number"],
          [lag, (it) => integer(it.lag), "number"],
          isQueue
            ? ["Oldest record", (it) => age(it.oldestAgeMs), "number"]
            : ["Read by", (it) => it.clientId],
        ],
        "It has committed no offsets.",
      ),
    ),
    section(
      "Members",
      paged.table(
        "Members",
        members,
        [
          ["Client id", (it) => it.clientId],
          ["Host", (it) => it.host],
          ["Member id", (it) => code(it.instanceId ?? it.memberId)],
          ["Partitions", (it) => it.partitions.length, "number"],
        ],
        "No consumer is running.",
      ),
    ),
  );
}

/** The first press previews the reset, and the second makes it. @param {string} name @param {Api.GroupOffset[]} offsets */
function reset(name, offsets) {
  const topic = select(
    { "": "All", ...Object.fromEntries(offsets.map((it) => [it.topic, it.topic])) },
    "",
  );
  const partition = input("", { inputmode: "numeric", placeholder: "All" });
  const to = select({
    earliest: "The start",
    latest: "The end",
    offset: "An offset",
    time: "A time",
    shift: "A shift",
  });
  const [amount, time] = [input(), input("", { type: "datetime-local", step: 1 })];
  const [amountField, timeField] = [
    field("Offset or shift", amount),
    field("Time", time, { wide: true }),
  ];
  const preview = stack();
  const fields = h(
    "div",
    { class: "toolbar" },
    field("Topic", topic),
    field("Partition", partition),
    field("Move to", to),
    amountField,
    timeField,
  );
  const labelSubmit = (/** @type {string} */ verb) =>
    fields.closest("form")?.querySelector("[type=submit]")?.replaceChildren(verb);
  let previewed = "";
  const changed = () => {
    amountField.hidden = !["offset", "shift"].includes(to.value);
    timeField.hidden = to.value !== "time";
    previewed = "";
    fill(preview);
    labelSubmit("Preview");
  };
  fields.addEventListener("input", changed);
  changed();
  const act = async () => {
    const index = optionalCount(partition.value, "The partition");
    const position =
      to.value === "time"
        ? { timeUnixMs: moment(time.value) }
        : { [to.value]: amountField.hidden ? true : whole(amount.value, "The offset or shift") };
    const request = {
      name,
      topic: topic.value,
      partitions: index === undefined ? [] : [index],
      ...position,
    };
    const validateOnly = previewed !== JSON.stringify(request);
    const reply = await call("GroupService/ResetGroupOffsets", { ...request, validateOnly });
    if (!validateOnly) return `Moved ${counted(reply.offsets.length, "offset")}.`;
    previewed = JSON.stringify(request);
    fill(preview, moves(await call("GroupService/GetGroup", { name }), reply.offsets));
    labelSubmit("Reset");
    return undefined;
  };
  ask({ title: `Reset the offsets of ${name}`, verb: "Preview", body: [fields, preview], act });
}

/** @param {Api.GetGroupResponse} before @param {Api.GroupOffset[]} after */
function moves({ group, offsets }, after) {
  const committed = new Map(offsets.map((it) => [`${it.topic}-${it.partition}`, it]));
  const rows = after.map((it) => {
    const { offset: from, lag: oldLag } = committed.get(`${it.topic}-${it.partition}`) ?? {};
    return { ...it, from, oldLag, change: BigInt(it.offset ?? 0) - BigInt(from ?? it.offset ?? 0) };
  });
  const total = (/** @type {bigint} */ sign) =>
    counted(
      rows.reduce((all, it) => all + (it.change * sign > 0n ? it.change * sign : 0n), 0n),
      "offset",
    );
  // A queue may be done with many records after its start offset.
  const effect =
    group?.protocol === "share"
      ? `The backlog would go from ${integer(sum(rows.map((it) => it.oldLag)))} to ${counted(sum(rows.map((it) => it.lag)), "record")}. The group forgets which records it is done with.`
      : `The group would skip ${total(1n)}, and read ${total(-1n)} again. Its present offsets are not kept.`;
  return [
    notice(effect, "warn"),
    table("New offsets", rows.slice(0, MAX_PREVIEWED), [
      ["Topic", (it) => it.topic],
      ["Partition", (it) => it.partition, "number"],
      ["Now", (it) => it.from ?? UNKNOWN, "number"],
      ["After", (it) => it.offset, "number"],
    ]),
    rows.length > MAX_PREVIEWED &&
      faint(`These are the first ${MAX_PREVIEWED} of ${integer(rows.length)}.`),
  ];
}
