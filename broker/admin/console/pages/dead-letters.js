// A topic's dead letters, by reason and producer.

import { address, amended } from "../lib/address.js";
import { call } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { counted, integer, sum, time } from "../lib/format.js";
import { ask, button } from "../lib/forms.js";
import { link, notice, row, table } from "../lib/layout.js";
import { PAGE_SIZE } from "../lib/lists.js";

/** Each call sums up about 1 MiB. */
const MAX_CALLS = 64;
const QUEUE_RULE = "share-group:";

/** The share group that gave the records up, if one did. @param {Api.DeadLetterGroup} letters */
const queueOf = ({ rule }) => (rule.startsWith(QUEUE_RULE) ? rule.slice(QUEUE_RULE.length) : "");

/** @param {string} topic @param {import("../lib/address.js").Visit} visit */
export async function deadLetters(topic, { query, signal }) {
  /** @type {Map<string, Api.DeadLetterGroup>} */
  const groups = new Map();
  let [pageToken, calls] = [query.page ?? "", 0];
  do {
    const reply = await call("DeadLetterService/ListDeadLetters", { topic, pageToken }, signal);
    for (const it of reply.groups) {
      const key = JSON.stringify([it.deadLetterTopic, it.rule, it.reason, it.principal]);
      const earlier = groups.get(key);
      const isOlder = earlier && BigInt(it.latestUnixMs) < BigInt(earlier.latestUnixMs);
      groups.set(key, {
        ...(isOlder ? earlier : it),
        count: String(sum([it.count, earlier?.count])),
      });
    }
    pageToken = reply.nextPageToken;
  } while (pageToken && ++calls < MAX_CALLS && groups.size < PAGE_SIZE);
  const all = [...groups.values()].sort((left, right) => Number(right.count) - Number(left.count));
  const further = h("a", { href: amended({ page: pageToken }) }, "Sum up the next ones");
  return [
    pageToken && notice(["These sums cover only some of the dead letters. ", further]),
    table(
      "Dead letters",
      all,
      [
        ["Reason", (it) => it.reason],
        ["Producer", (it) => it.principal],
        [
          "Rule or queue",
          (it) => (queueOf(it) ? link("group", queueOf(it)) : link("rule", it.rule)),
        ],
        ["Count", (it) => integer(it.count), "number"],
        ["Latest", (it) => time(it.latestUnixMs)],
        ["", (it) => h("a", { href: recordsOf(topic, it) }, "See the records")],
      ],
      "No dead letters are waiting. They come from rules in divert mode, and from queues that give records up.",
    ),
    row(
      [...new Set(all.map(queueOf))].map((group) =>
        button(group ? `Replay to ${group}` : "Replay all", () => replay(topic, group), "primary"),
      ),
    ),
  ];
}

/** A JSON string is a CEL one too. @param {string} topic @param {Api.DeadLetterGroup} group */
function recordsOf(topic, { deadLetterTopic, reason, principal }) {
  const tests = Object.entries({ topic, reason, principal }).map(
    ([name, value]) => `headers['tidegate.${name}'] == ${JSON.stringify(value)}`,
  );
  return address("topic", { name: deadLetterTopic, expression: tests.join(" && ") });
}

/** With a `group`, it replays that queue's alone. @param {string} topic @param {string} group */
function replay(topic, group) {
  const progress = h("p", { role: "status" });
  const act = async () => {
    let [pageToken, accepted, again, lost] = ["", 0n, 0n, 0n];
    const summary = () =>
      `${counted(accepted, "record")} accepted, ${integer(again)} diverted again${lost ? `, ${integer(lost)} without a value` : ""}.`;
    // Closing the dialog stops the replay after the page that is under way.
    do {
      const reply = await call("DeadLetterService/ReplayDeadLetters", { topic, group, pageToken });
      accepted += BigInt(reply.accepted);
      again += BigInt(reply.divertedAgain);
      lost += BigInt(reply.withoutValue);
      pageToken = reply.nextPageToken;
      fill(progress, summary());
    } while (pageToken && progress.isConnected);
    return summary();
  };
  const effect = group
    ? `The group ${group} gets the records that it gave up again. Nothing is written to ${topic}.`
    : `Every diverted record goes through today's rules. Those that pass are written to ${topic}, which cannot be undone. None is stored twice. Queues get the records that they gave up again.`;
  ask({
    title: `Replay the dead letters of ${topic}?`,
    verb: "Replay",
    body: [h("p", {}, effect), progress],
    act,
  });
}
