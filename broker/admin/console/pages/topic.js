// One topic or view.

import { address, go } from "../lib/address.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, counted, integer, optionalCount, rounded, UNKNOWN, word } from "../lib/format.js";
import { ask, button, destructive, field, input } from "../lib/forms.js";
import {
  badge,
  code,
  faint,
  figures,
  later,
  link,
  notice,
  page,
  row,
  section,
  table,
  tabs,
} from "../lib/layout.js";
import { callPaged } from "../lib/lists.js";
import { deadLetters } from "./dead-letters.js";
import { produceButton } from "./produce.js";
import { records } from "./records.js";
import { RULE_COLUMNS } from "./rules.js";
import { deleteViewButton, viewDefinition, viewPreview } from "./view.js";

/** @typedef {import("../lib/address.js").Visit} Visit */
/** @typedef {Record<string, [string, () => import("../lib/dom.js").Child]>} Parts */

/** @typedef {import("../lib/lists.js").Paged<"TopicService/GetTopic">} Described */

const PARTITIONS = { Partitions: "/partitions" };

/** @param {string} name @param {AbortSignal} signal */
async function topicFigures(name, signal) {
  const { reply } = await callPaged("MonitorService/GetTopicFigures", { name }, signal, PARTITIONS);
  return { about: /** @type {Api.TopicFigures} */ (reply.topic), logs: reply.partitions };
}

/** @param {Visit} visit */
export async function topic(visit) {
  const { name = "", tab = "records" } = visit.query;
  const { signal } = visit;
  const { about, logs } = await topicFigures(name, signal);
  const lists = { ...PARTITIONS, Rules: "/attachments", Views: "/views" };
  const described = (/** @type {(it: Described) => import("../lib/dom.js").Child} */ show) =>
    later(() => callPaged("TopicService/GetTopic", { name }, signal, lists).then(show));
  /** @type {Parts} */
  const own = about.isView
    ? {
        ...(about.viewOf && { preview: ["Preview as a user", () => viewPreview(name, visit)] }),
        definition: ["Definition", () => later(() => viewDefinition(name, visit))],
      }
    : {
        rules: ["Rules and views", () => described(rulesAndViews)],
        partitions: ["Partitions", () => described((it) => partitions(name, it, logs))],
        configs: ["Configs", () => described((it) => configs(name, it.reply))],
      };
  /** @type {Parts} */
  const parts = {
    records: ["Records", () => records(name, visit)],
    ...own,
    "dead-letters": ["Dead letters", () => later(() => deadLetters(name, visit))],
    groups: ["Groups", () => readers(about)],
  };
  const current = Object.hasOwn(parts, tab) ? tab : "records";
  const names = Object.fromEntries(Object.entries(parts).map(([key, [label]]) => [key, label]));
  const write = h(
    "a",
    { class: "button primary", href: address("rule-editor", { topic: name }) },
    "Write a rule",
  );
  return page(
    name,
    about.isView
      ? about.viewOf && deleteViewButton(name)
      : [write, produceButton(name), deleteButton(name, signal)],
    about.isView
      ? row(
          badge("view"),
          about.viewOf && ["of ", link("topic", about.viewOf)],
          faint(counted(about.partitions, "partition")),
        )
      : figures({
          Partitions: integer(about.partitions),
          Records: integer(about.records),
          Size: bytes(about.sizeBytes),
          "Records a second": rounded(about.recordsPerSecond),
        }),
    tabs(current, names, (it) => address("topic", { name, tab: it })),
    parts[current][1](),
  );
}

/** @param {string} name @param {AbortSignal} signal */
function deleteButton(name, signal) {
  const stakes = async () => {
    const { records, sizeBytes, groupCount } = (await topicFigures(name, signal)).about;
    const groups = groupCount ? `, and the offsets of ${counted(groupCount, "group")}` : "";
    return (
      records !== undefined &&
      `It holds ${counted(records, "record")} (${bytes(sizeBytes)})${groups}.`
    );
  };
  return destructive({
    verb: "Delete",
    what: `the topic ${name}`,
    stakes,
    loss: "This deletes all of its records for good, with the offsets that groups have in it.",
    typed: name,
    act: () => call("TopicService/DeleteTopic", { name }),
    done: `Deleted ${name}.`,
    next: () => go(address("topics")),
  });
}

/** @param {Api.TopicFigures} about */
function readers({ groups, groupCount }) {
  return [
    table(
      "Groups",
      groups,
      [["Group", (it) => link("group", it)]],
      "No group has committed offsets here.",
    ),
    groupCount > groups.length &&
      faint(`These are the first ${groups.length} of ${integer(groupCount)}.`),
  ];
}

/** @param {Described} paged */
function rulesAndViews(paged) {
  const { attachments, views, notices } = paged.reply;
  return [
    notices.map((it) => notice(`${it.source}: ${it.plugin} ${it.message}`, "warn")),
    section(
      "Rules",
      paged.table(
        "Rules",
        attachments,
        RULE_COLUMNS,
        "No rule that you may see covers this topic.",
      ),
    ),
    section(
      "Views",
      paged.table(
        "Views",
        views,
        [["View", (it) => link("topic", it)]],
        "It has no view that you may see.",
      ),
    ),
  ];
}

/** @param {string} name @param {Described} paged @param {Api.GetTopicFiguresResponse_Partition[]} logs */
function partitions(name, paged, logs) {
  const { topic, partitions } = paged.reply;
  const byIndex = new Map(logs.map((it) => [it.index, it]));
  const add = () => {
    const total = input(String(paged.total("Partitions") + 1), {
      inputmode: "numeric",
      required: true,
    });
    const hint =
      "Partitions cannot be removed again, and a key may go to another partition than before.";
    const act = async () => {
      const count = optionalCount(total.value, "The total");
      await call("TopicService/UpdateTopic", {
        name,
        partitions: count,
        expectedRevision: topic?.revision,
      });
      return `${name} has ${counted(total.value, "partition")}.`;
    };
    ask({
      title: `Add partitions to ${name}`,
      verb: "Add",
      body: field("New total", total, { hint }),
      act,
    });
  };
  const state = (/** @type {Api.Partition} */ it) => {
    if (it.leader === undefined) return badge("offline", "bad");
    if (it.damage.length) return [badge("under repair", "warn"), ` ${it.damage[0].cause}`];
    return it.isr.length < it.replicas.length
      ? badge("under-replicated", "warn")
      : badge("in sync", "good");
  };
  /** @type {import("../lib/layout.js").Column<Api.Partition>[]} */
  const remote = [
    ["Uploaded up to", (it) => it.remoteEnd ?? UNKNOWN, "number"],
    ["Remote size", (it) => bytes(it.remoteBytes), "number"],
  ];
  return [
    paged.table("Partitions", partitions, [
      ["Partition", (it) => it.index],
      ["State", state],
      ["Leader", (it) => it.leader ?? UNKNOWN],
      ["Replicas", (it) => it.replicas.join(", ")],
      ["In sync", (it) => it.isr.join(", ")],
      ["Start offset", (it) => byIndex.get(it.index)?.startOffset ?? UNKNOWN, "number"],
      ["End offset", (it) => byIndex.get(it.index)?.endOffset ?? UNKNOWN, "number"],
      ["Size", (it) => bytes(byIndex.get(it.index)?.sizeBytes), "number"],
      ...(partitions.some((it) => it.remoteEnd !== undefined) ? remote : []),
    ]),
    row(button("Add partitions", add)),
  ];
}

/** @param {string} name @param {Api.GetTopicResponse} described */
function configs(name, { topic, configs }) {
  const change = (/** @type {Api.Config} */ config) => {
    const value = input(config.value);
    const mayDelete = /^(retention|cleanup)\./.test(config.name);
    const act = async () => {
      const edit = value.value
        ? { setConfigs: { [config.name]: value.value } }
        : { unsetConfigs: [config.name] };
      await call("TopicService/UpdateTopic", { name, ...edit, expectedRevision: topic?.revision });
      return `Changed ${config.name}.`;
    };
    const body = [
      field("Value", value, { hint: "Leave it empty to go back to the default." }),
      mayDelete && notice("Records that the new value does not keep are deleted for good.", "warn"),
    ];
    ask({ title: `Change ${config.name}`, verb: "Save", body, act });
  };
  const isOwn = (/** @type {Api.Config} */ it) => it.source === "CONFIG_SOURCE_TOPIC";
  return table(
    "Configs",
    [...configs.filter(isOwn), ...configs.filter((it) => !isOwn(it))],
    [
      ["Name", (it) => code(it.name)],
      ["Value", (it) => code(it.value)],
      [
        "Source",
        (it) => (isOwn(it) ? badge("this topic") : faint(word(it.source, "CONFIG_SOURCE"))),
      ],
      [
        "",
        (it) =>
          h(
            "button",
            { type: "button", "aria-label": `Change ${it.name}`, click: () => change(it) },
            "Change",
          ),
      ],
    ],
    "Seeing the configs takes DESCRIBE_CONFIGS on the topic.",
  );
}
