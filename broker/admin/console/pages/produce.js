// The dialog that writes a record.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { optionalCount, pairs } from "../lib/format.js";
import { ask, button, checkbox, field, input, labelled, textArea } from "../lib/forms.js";

/** @param {string} topic */
export const produceButton = (topic) => button("Produce a record", () => produce(topic));

/** @param {string} topic */
function produce(topic) {
  const [key, partition] = [
    input(),
    input("", { inputmode: "numeric", placeholder: "By the key" }),
  ];
  const [value, headers] = [textArea("", { rows: 6 }), textArea("", { rows: 2 })];
  const [encodes, tombstone] = [checkbox(), checkbox()];
  ask({
    title: `Produce a record to ${topic}`,
    verb: "Produce",
    body: [
      h(
        "div",
        { class: "toolbar" },
        field("Key", key, { wide: true }),
        field("Partition", partition),
      ),
      field("Value", value),
      labelled(`Encode this JSON with the latest schema of ${topic}-value`, encodes),
      labelled("Send no value. In a compacted topic, that deletes the key.", tombstone),
      field("Headers", headers, { hint: "One on each line, as NAME=VALUE" }),
    ],
    act: async () => {
      const written = await call("RecordService/ProduceRecord", {
        topic,
        partition: optionalCount(partition.value, "The partition"),
        key: key.value || undefined,
        value: tombstone.checked ? undefined : value.value,
        headers: pairs(headers.value).map(([name, value]) => ({ name, value })),
        subject: encodes.checked ? `${topic}-value` : "",
      });
      return written.offset === undefined
        ? "The record was accepted, and a rule chose its place."
        : `The record was accepted at offset ${written.offset} of partition ${written.partition}.`;
    },
  });
}
