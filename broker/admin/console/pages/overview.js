// Whether the cluster is well.

import { address } from "../lib/address.js";
import { call, keepFresh, unlessWithheld } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes, counted, integer, rounded, UNKNOWN, word } from "../lib/format.js";
import {
  badge,
  card,
  failure,
  figures,
  link,
  notice,
  page,
  row,
  section,
  snippet,
  stack,
  table,
  tabs,
} from "../lib/layout.js";
import { plot } from "../lib/plot.js";
import { createTopicButton } from "./topics.js";

const REFRESH_MS = 10_000;
const FULL_DISK = 0.9;

/** @param {import("../lib/address.js").Visit} visit */
export async function overview({ query, signal }) {
  const minutes = query.minutes === "15" || query.minutes === "360" ? query.minutes : "60";
  const [state, plots, brokers] = [stack(), h("div", { class: "columns" }), stack()];
  const refresh = async () => {
    const [cluster, health, { total }] = await Promise.all([
      call("ClusterService/GetCluster", {}, signal),
      call("MonitorService/GetHealth", { minutes: Number(minutes) }, signal),
      call("MonitorService/ListTopicFigures", { pageSize: 1 }, signal),
    ]);
    // A refresh must not take the focus away.
    if (!state.contains(document.activeElement)) fill(state, summary(cluster, health, total));
    if (!brokers.contains(document.activeElement)) fill(brokers, brokerTable(cluster, health));
    return fill(plots, history(health));
  };
  if (!(await refresh().catch(unlessWithheld))) {
    const topics = h("a", { href: address("topics") }, "the topics and views that you may use");
    return page(
      "Overview",
      [],
      notice(["The overview takes DESCRIBE on the cluster. See ", topics, "."]),
    );
  }
  keepFresh(REFRESH_MS, signal, () => refresh().catch((error) => fill(state, failure(error))));
  const periods = { 15: "15 minutes", 60: "1 hour", 360: "6 hours" };
  const choice = tabs(minutes, periods, (it) => address("", { minutes: it }), "Period");
  return page("Overview", [], state, choice, plots, section("Brokers", brokers));
}

/** @param {Api.GetHealthResponse_Disk} disk */
const usedShare = (disk) => 1 - Number(disk.freeBytes) / Number(disk.totalBytes);

/** @param {Api.GetClusterResponse} cluster @param {Api.GetHealthResponse} health @param {number} topics */
function summary(cluster, health, topics) {
  const down = cluster.brokers.filter(
    (it) => it.state !== "BROKER_STATE_ACTIVE" || it.reachable === false,
  );
  const {
    unavailablePartitions: offline,
    underReplicatedPartitions: behind,
    damagedReplicas: damaged,
  } = cluster;
  const problems = [
    cluster.quorumLost && "The metadata quorum is lost, so all else here may be out of date.",
    offline && `Offline: ${counted(offline, "partition")}.`,
    behind && `Under-replicated: ${counted(behind, "partition")}.`,
    damaged && `Under repair: ${counted(damaged, "replica")}.`,
    ...down.map((it) => `Broker ${it.id} is not serving.`),
    ...health.silentBrokers.map((id) => `Broker ${id} did not answer.`),
    ...health.disks.map(
      (it) => usedShare(it) > FULL_DISK && `The disk of broker ${it.broker} is nearly full.`,
    ),
  ].filter(Boolean);
  const tone = cluster.quorumLost || offline ? "bad" : "warn";
  return [
    problems.length ? notice(problems.join(" "), tone) : notice("The cluster is well.", "good"),
    topics === 0 && firstSteps(cluster),
    figures({
      "Brokers serving": `${cluster.brokers.length - down.length} of ${cluster.brokers.length}`,
      "Topics and views": integer(topics),
      Offline: integer(offline),
      "Under-replicated": integer(behind),
      "Under repair": integer(damaged),
    }),
    health.troubles.length > 0 &&
      section(
        "Partitions in trouble",
        table("Partitions in trouble", health.troubles, [
          ["Topic", (it) => link("topic", it.topic)],
          ["Partition", (it) => it.partition, "number"],
          ["State", (it) => badge(it.state, it.state === "offline" ? "bad" : "warn")],
          ["Detail", (it) => it.detail],
        ]),
      ),
  ];
}

/** @param {Api.GetClusterResponse} cluster */
function firstSteps(cluster) {
  const bootstrap = Object.values(cluster.brokers[0]?.listeners ?? {})[0];
  return card(
    "Begin with a topic",
    h(
      "p",
      {},
      `Create one here, or point any Kafka client at ${bootstrap}. Then open the topic to read its records, and to try a rule on them.`,
    ),
    snippet(`echo '{"id": 1, "amount": 25}' | tidegate produce orders --bootstrap ${bootstrap}`),
    row(createTopicButton()),
  );
}

/** @param {Api.GetHealthResponse} health */
function history({ samples, stepSeconds }) {
  const [times, step] = [samples.map((it) => Number(it.timeUnixMs)), stepSeconds * 1000];
  const traffic = {
    Produced: samples.map((it) => it.producedBytesPerSecond),
    Fetched: samples.map((it) => it.fetchedBytesPerSecond),
  };
  const records = { Produced: samples.map((it) => it.producedRecordsPerSecond) };
  const acrossRacks = { Fetched: samples.map((it) => it.crossRackBytesPerSecond) };
  const latency = { "99th percentile": samples.map((it) => it.produceLatencySeconds * 1000) };
  return [
    plot("Traffic", times, step, traffic, (it) => `${bytes(it)}/s`),
    plot("Records", times, step, records, (it) => `${rounded(it)}/s`),
    plot("Produce latency", times, step, latency, (it) => `${rounded(it)} ms`),
    plot("Consumer lag", times, step, { Records: samples.map((it) => Number(it.lag)) }, rounded),
    acrossRacks.Fetched.some(Boolean) &&
      plot("Traffic across racks", times, step, acrossRacks, (it) => `${bytes(it)}/s`),
  ];
}

/** @param {Api.GetClusterResponse} cluster @param {Api.GetHealthResponse} health */
function brokerTable(cluster, health) {
  const disk = (/** @type {Api.Broker} */ { id }) => {
    const found = health.disks.find((it) => it.broker === id);
    if (!found) return UNKNOWN;
    const meter = h("meter", {
      value: usedShare(found),
      high: FULL_DISK,
      "aria-label": `Disk use of broker ${id}`,
    });
    return row(meter, `${bytes(found.freeBytes)} free of ${bytes(found.totalBytes)}`);
  };
  return table("Brokers", cluster.brokers, [
    ["Broker", (it) => it.id],
    [
      "State",
      (it) =>
        row(
          badge(
            word(it.state, "BROKER_STATE"),
            it.state === "BROKER_STATE_ACTIVE" ? "good" : "bad",
          ),
          it.id === cluster.controllerId && badge("controller"),
          it.draining && badge("draining", "warn"),
        ),
    ],
    ["Address", (it) => Object.values(it.listeners).join(", ")],
    ["Rack", (it) => it.rack ?? ""],
    ["Version", (it) => it.version],
    ["Leaders", (it) => integer(it.leaders), "number"],
    ["Replicas", (it) => integer(it.replicas), "number"],
    ["Disk", disk],
  ]);
}
