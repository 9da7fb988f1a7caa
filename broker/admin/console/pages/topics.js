// The list of topics and views.

import { address, amended, go } from "../lib/address.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, integer, optionalCount, pairs, rounded } from "../lib/format.js";
import { ask, button, field, input, select, textArea } from "../lib/forms.js";
import { badge, link, links, page, row } from "../lib/layout.js";
import { pagedList } from "../lib/lists.js";

/** @param {import("../lib/address.js").Visit} visit */
export function topics({ query, signal }) {
  const show = select(
    { "": "Topics and views", views: "Only views", internal: "Internal topics too" },
    query.show,
  );
  show.addEventListener("change", () => go(amended({ show: show.value, page: "" })));
  const kinds = { onlyViews: query.show === "views", includeInternal: query.show === "internal" };
  return page(
    "Topics",
    createTopicButton(),
    pagedList({
      label: "Topics",
      signal,
      search: "Find a topic",
      extras: field("Show", show),
      whenEmpty:
        "There is nothing here that you may see. Create a topic, or produce to one with any Kafka client.",
      load: (page, signal, nameContains) =>
        call("MonitorService/ListTopicFigures", { ...page, ...kinds, nameContains }, signal).then(
          (it) => [it.topics, it],
        ),
      columns: [
        [
          "Name",
          (/** @type {Api.TopicFigures} */ it) =>
            row(link("topic", it.name), it.isView && badge("view")),
        ],
        ["Partitions", (it) => integer(it.partitions), "number"],
        ["Records", (it) => integer(it.records), "number"],
        ["Size", (it) => bytes(it.sizeBytes), "number"],
        ["Records/s", (it) => rounded(it.recordsPerSecond), "number"],
        ["Rules", (it) => links("rule", it.rules)],
        ["Views", (it) => links("topic", it.views)],
        ["Groups", (it) => links("group", it.groups, it.groupCount)],
      ],
    }),
  );
}

export const createTopicButton = () => button("Create a topic", createTopic, "primary");

function createTopic() {
  const name = input("", { required: true });
  const [partitions, replicas] = [0, 1].map(() =>
    input("", { inputmode: "numeric", placeholder: "Default" }),
  );
  const configs = textArea();
  ask({
    title: "Create a topic",
    verb: "Create",
    body: [
      field("Name", name),
      h(
        "div",
        { class: "toolbar" },
        field("Partitions", partitions),
        field("Replication factor", replicas),
      ),
      field("Configs", configs, { hint: "One on each line, such as retention.ms=86400000" }),
    ],
    act: async () => {
      await call("TopicService/CreateTopic", {
        name: name.value,
        partitions: optionalCount(partitions.value, "The number of partitions"),
        replicationFactor: optionalCount(replicas.value, "The replication factor"),
        configs: Object.fromEntries(pairs(configs.value)),
      });
      return `Created ${name.value}.`;
    },
    next: () => go(address("topic", { name: name.value })),
  });
}
