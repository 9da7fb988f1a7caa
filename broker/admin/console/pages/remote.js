// The topics in remote storage, and restoring one.

import { address, go } from "../lib/address.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { integer } from "../lib/format.js";
import { ask, field, input } from "../lib/forms.js";
import { code, page } from "../lib/layout.js";
import { pagedList } from "../lib/lists.js";

/** @param {import("../lib/address.js").Visit} visit */
export function remote({ signal }) {
  return page(
    "Remote storage",
    [],
    pagedList({
      label: "Remote topics",
      signal,
      whenEmpty: ["No topic is there yet. Set ", code("remote.storage.enable=true"), " on one."],
      load: (page, signal) =>
        call("RemoteStorageService/ListRemoteTopics", page, signal).then((it) => [it.topics, it]),
      columns: [
        ["Name", (/** @type {Api.RemoteTopic} */ it) => it.name],
        ["Partitions", (it) => integer(it.partitions), "number"],
        ["Cluster", (it) => code(it.clusterId)],
        ["", restoreButton],
      ],
    }),
  );
}

/** @param {Api.RemoteTopic} stored */
function restoreButton({ id, name }) {
  const click = () => {
    const newName = input(name, { required: true });
    const hint = "The objects are copied, so the original stays. Keep this page open meanwhile.";
    ask({
      title: `Restore ${name}`,
      verb: "Restore",
      body: field("As the topic", newName, { hint }),
      act: async () => {
        const request = { topic: id, newName: newName.value };
        const steps = await call("RemoteStorageService/RestoreTopic", request);
        return [`Restored ${newName.value}.`, ...steps.flatMap((it) => it.warnings)].join(" ");
      },
      next: () => go(address("topic", { name: newName.value })),
    });
  };
  return h("button", { type: "button", "aria-label": `Restore ${name}`, click }, "Restore");
}
