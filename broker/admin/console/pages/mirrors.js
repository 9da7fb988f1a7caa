// Mirrors, and how far they are behind their sources.

import { reload } from "../lib/address.js";
import { call } from "../lib/api.js";
import { integer, sum, UNKNOWN, word } from "../lib/format.js";
import { button } from "../lib/forms.js";
import { badge, code, figures, link, notice, page, section } from "../lib/layout.js";
import { longTable, pagedList } from "../lib/lists.js";

/** @typedef {import("../lib/address.js").Visit} Visit */

/** @param {Api.MirrorStatus} status */
function lagOf({ topics }) {
  const lags = topics.filter((it) => it.state !== "MIRROR_STATE_PROMOTED").map((it) => it.lag);
  return lags.includes(undefined) ? UNKNOWN : integer(sum(lags));
}

/** @param {Api.MirrorStatus} status */
function stateOf({ mirror, problem, topics }) {
  if (problem || topics.some((it) => it.problem)) return badge("held up", "bad");
  if (topics.length > 0 && topics.every((it) => it.state === "MIRROR_STATE_PROMOTED"))
    return badge("promoted");
  return mirror?.paused ? badge("paused", "warn") : badge("copying", "good");
}

/** @param {Visit} visit */
export function mirrors({ signal }) {
  return page(
    "Mirrors",
    [],
    pagedList({
      label: "Mirrors",
      signal,
      whenEmpty: [
        "There are no mirrors. To copy topics from another cluster, run ",
        code("tidegate mirror create"),
        ".",
      ],
      load: (page, signal) =>
        call("MirrorService/ListMirrors", page, signal).then((it) => [it.mirrors, it]),
      columns: [
        ["Name", (/** @type {Api.MirrorStatus} */ it) => link("mirror", it.mirror?.name ?? "")],
        ["State", stateOf],
        ["Source", (it) => it.mirror?.source],
        ["Topics", (it) => integer(it.topics.length), "number"],
        ["Lag", lagOf, "number"],
      ],
    }),
  );
}

/** @param {Visit} visit */
export async function mirror({ query: { name = "" }, signal }) {
  const reply = await call("MirrorService/GetMirror", { name }, signal);
  const status = /** @type {Api.MirrorStatus} */ (reply.status);
  return page(
    name,
    button("Refresh", reload),
    status.problem && notice(status.problem, "bad"),
    figures({ State: stateOf(status), Source: status.mirror?.source, Lag: lagOf(status) }),
    section(
      "Topics",
      longTable(
        "Topics",
        status.topics,
        [
          ["Topic", (it) => link("topic", it.name)],
          ["State", (it) => badge(word(it.state, "MIRROR_STATE"), it.problem ? "bad" : "")],
          ["Lag", (it) => integer(it.lag), "number"],
          ["Problem", (it) => it.problem],
        ],
        "No topic at the source matches yet.",
      ),
    ),
    section(
      "Groups",
      longTable(
        "Groups",
        status.groups,
        [
          ["Group", (it) => it.name],
          ["State", (it) => badge(word(it.state, "GROUP_READINESS"))],
          ["Waits for", (it) => it.detail],
        ],
        "No group at the source reads these topics.",
      ),
    ),
    status.omissions.length > 0 &&
      section(
        "Not copied",
        longTable("Not copied", status.omissions, [
          ["Kind", (it) => it.kind],
          ["Name", (it) => it.name],
          ["Reason", (it) => it.reason],
        ]),
      ),
  );
}
