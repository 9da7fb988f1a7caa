// The audit log, newest first.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { time, word } from "../lib/format.js";
import { badge, faint, page } from "../lib/layout.js";
import { pagedList } from "../lib/lists.js";

/** @param {import("../lib/address.js").Visit} visit */
export function audit({ signal }) {
  return page(
    "Audit log",
    [],
    pagedList({
      label: "Events",
      signal,
      search: "Find a user, a name or a detail",
      whenEmpty: "Nothing has happened yet.",
      load: (page, signal, text) =>
        call("MonitorService/ListRecentEvents", { ...page, text }, signal).then((it) => [
          it.events,
          it,
        ]),
      columns: [
        ["Time", (/** @type {Api.Event} */ it) => time(it.timeUnixMs)],
        [
          "Who",
          (it) => [
            it.principal,
            h("div", {}, faint([it.host, it.clientId].filter(Boolean).join(", "))),
          ],
        ],
        [
          "Action",
          (it) => badge(word(it.action, "ACTION"), it.action === "ACTION_REFUSED" ? "bad" : ""),
        ],
        ["What", (it) => [faint(`${word(it.subject, "SUBJECT")} `), it.name]],
        ["Detail", (it) => it.detail],
      ],
    }),
  );
}
