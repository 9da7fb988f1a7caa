// Mirrors, and how far they are behind their sources.

import { reload } from "../lib/address.js";
import { call } from "../lib/api.js";
import { integer, word } from "../lib/format.js";
import { button } from "../lib/forms.js";
import { badge, code, figures, link, notice, page, section } from "../lib/layout.js";
import { callPaged, pagedList } from "../lib/lists.js";

/** @typedef {import("../lib/address.js").Visit} Visit */

/** @param {Api.MirrorStatus} status @param {number} topics */
function stateOf({ mirror, problem, heldUpTopics, promotedTopics }, topics) {
  if (problem || heldUpTopics > 0) return badge("held up", "bad");
  if (topics > 0 && promotedTopics === topics) return badge("promoted");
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
        ["State", (it) => stateOf(it, it.topics.length)],
        ["Source", (it) => it.mirror?.source],
        ["Topics", (it) => integer(it.topics.length), "number"],
        ["Lag", (it) => integer(it.lag), "number"],
      ],
    }),
  );
}

/** @param {Visit} visit */
export async function mirror({ query: { name = "" }, signal }) {
  const paged = await callPaged("MirrorService/GetMirror", { name }, signal, {
    Topics: "/status/topics",
    Groups: "/status/groups",
    "Not copied": "/status/omissions",
  });
  const status = /** @type {Api.MirrorStatus} */ (paged.reply.status);
  return page(
    name,
    button("Refresh", reload),
    status.problem && notice(status.problem, "bad"),
    figures({
      State: stateOf(status, paged.total("Topics")),
      Source: status.mirror?.source,
      Lag: integer(status.lag),
    }),
    section(
      "Topics",
      paged.table(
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
      paged.table(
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
        paged.table("Not copied", status.omissions, [
          ["Kind", (it) => it.kind],
          ["Name", (it) => it.name],
          ["Reason", (it) => it.reason],
        ]),
      ),
  );
}
