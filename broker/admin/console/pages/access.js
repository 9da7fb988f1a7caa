// Users, ACLs and quotas.

import { address } from "../lib/address.js";
import { call } from "../lib/api.js";
import { bytes, word } from "../lib/format.js";
import { badge, code, faint, page, tabs } from "../lib/layout.js";
import { pagedList } from "../lib/lists.js";

/** @param {import("../lib/address.js").Visit} visit */
export function access({ query, signal }) {
  const tab = query.tab === "acls" || query.tab === "quotas" ? query.tab : "users";
  const names = { users: "Users", acls: "ACLs", quotas: "Quotas" };
  return page(
    "Access",
    [],
    tabs(tab, names, (it) => address("access", { tab: it })),
    { users, acls, quotas }[tab](signal),
  );
}

/** @param {AbortSignal} signal */
const users = (signal) =>
  pagedList({
    label: "Users",
    signal,
    whenEmpty: ["There are no users. Make one with ", code("tidegate user set"), "."],
    load: (page, signal) =>
      call("AccessService/ListUsers", page, signal).then((it) => [it.users, it]),
    columns: [
      ["User", (/** @type {Api.User} */ it) => it.name],
      ["Mechanisms", (it) => it.mechanisms.join(", ")],
    ],
  });

/** @param {AbortSignal} signal */
const acls = (signal) =>
  pagedList({
    label: "ACLs",
    signal,
    search: "Only those of this user",
    whenEmpty: ["There are no ACLs. Make one with ", code("tidegate acl create"), "."],
    load: (page, signal, user) => {
      const principal = !user || user.startsWith("User:") ? user : `User:${user}`;
      return call("AccessService/ListAcls", { ...page, filter: { principal } }, signal).then(
        (it) => [it.acls, it],
      );
    },
    columns: [
      ["Principal", (/** @type {Api.Acl} */ it) => it.principal],
      [
        "Permission",
        (it) =>
          badge(
            word(it.permission, "PERMISSION"),
            it.permission === "PERMISSION_DENY" ? "bad" : "good",
          ),
      ],
      ["Operation", (it) => word(it.operation, "OPERATION")],
      ["Kind", (it) => word(it.resourceType, "RESOURCE_TYPE")],
      [
        "Resource",
        (it) => [
          it.pattern === "PATTERN_TYPE_PREFIXED" && faint("starts with "),
          code(it.resource),
        ],
      ],
      ["Host", (it) => it.host],
    ],
  });

/** @param {string | undefined} name */
const holder = (name) =>
  name === undefined ? faint("any") : name || faint("each without its own");

/** @param {number | undefined} limit */
const rate = (limit) => (limit === undefined ? faint("no limit") : `${bytes(limit)}/s`);

/** @param {number | undefined} limit @param {string} unit */
const limitOf = (limit, unit) => (limit === undefined ? faint("no limit") : `${limit}${unit}`);

/** @param {AbortSignal} signal */
const quotas = (signal) =>
  pagedList({
    label: "Quotas",
    signal,
    whenEmpty: ["There are no quotas. Make one with ", code("tidegate quota set"), "."],
    load: (page, signal) =>
      call("AccessService/ListQuotas", page, signal).then((it) => [it.quotas, it]),
    columns: [
      ["User", (/** @type {Api.Quota} */ it) => holder(it.user)],
      ["Client id", (it) => holder(it.clientId)],
      ["Produce", (it) => rate(it.producerByteRate), "number"],
      ["Fetch", (it) => rate(it.consumerByteRate), "number"],
      ["Request time", (it) => limitOf(it.requestPercentage, "%"), "number"],
      ["Partition changes", (it) => limitOf(it.controllerMutationRate, "/s"), "number"],
    ],
  });
