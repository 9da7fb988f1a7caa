// How evenly the brokers are loaded, and the moves that even them out.

import { reload } from "../lib/address.js";
import { call, unlessWithheld } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, counted, integer } from "../lib/format.js";
import { ask, button, destructive } from "../lib/forms.js";
import { empty, link, page, section, table } from "../lib/layout.js";
import { callPaged } from "../lib/lists.js";

/** @param {import("../lib/address.js").Visit} visit */
export async function balance({ signal }) {
  const loadPlan = () =>
    callPaged("BalanceService/BalanceCluster", { validateOnly: true }, signal, {
      "Planned moves": "/moves",
    });
  const [underWay, plan] = await Promise.all([
    callPaged("BalanceService/ListMoves", {}, signal, { "Moves under way": "/moves" }),
    loadPlan().catch(unlessWithheld),
  ]);
  const { moves } = underWay.reply;
  return page(
    "Balance",
    [
      button("Refresh", reload),
      plan && plan.reply.moves.length > 0 && button("Balance", () => begin(loadPlan), "primary"),
      moves.length > 0 && stopButton(),
    ],
    section(
      "Moves under way",
      underWay.table(
        "Moves under way",
        moves,
        [
          ["Topic", (it) => link("topic", it.topic)],
          ["Partition", (it) => it.partition, "number"],
          ["To", (it) => it.adding.join(", ")],
          ["From", (it) => it.removing.join(", ")],
          ["Copied", (it) => `${bytes(it.copiedBytes)} of ${bytes(it.totalBytes)}`, "number"],
        ],
        "No replica is moving.",
      ),
    ),
    section("Plan", plan ? planned(plan) : empty("Seeing a plan takes ALTER on the cluster.")),
  );
}

/** @param {import("../lib/lists.js").Paged<"BalanceService/BalanceCluster">} plan */
function planned(plan) {
  const { brokers, moves } = plan.reply;
  const change = (/** @type {string} */ now, /** @type {string} */ after) =>
    now === after ? now : `${now} → ${after}`;
  return [
    table("Brokers", brokers, [
      ["Broker", (it) => it.id],
      ["Replicas", (it) => change(integer(it.replicas), integer(it.replicasAfter)), "number"],
      ["Leaders", (it) => change(integer(it.leaders), integer(it.leadersAfter)), "number"],
      ["Size", (it) => change(bytes(it.bytes), bytes(it.bytesAfter)), "number"],
      ["Room for moves", (it) => bytes(it.roomBytes), "number"],
    ]),
    plan.table(
      "Planned moves",
      moves,
      [
        ["Topic", (it) => link("topic", it.topic)],
        ["Partition", (it) => it.partition, "number"],
        ["Replicas", (it) => change(it.from.join(", "), it.to.join(", "))],
        ["To copy", (it) => bytes(it.bytes), "number"],
      ],
      "The brokers are even.",
    ),
  ];
}

/** @param {() => Promise<{reply: Api.BalanceClusterResponse}>} loadPlan */
function begin(loadPlan) {
  ask({
    title: "Balance the cluster?",
    verb: "Begin",
    stakes: async () => `The plan has about ${bytes((await loadPlan()).reply.bytes)} to copy.`,
    body: h("p", {}, "This copies replicas between the brokers, at a throttled rate."),
    act: async () => {
      const begun = await call("BalanceService/BalanceCluster", {});
      return `Began ${counted(begun.moves.length, "move")}.`;
    },
  });
}

const stopButton = () =>
  destructive({
    verb: "Stop",
    what: "the moves",
    loss: "What they have copied so far is dropped. The moves that drain a broker go on.",
    act: () => call("BalanceService/CancelMoves", {}),
    done: "Stopped the moves.",
  });
