// Subjects, and the difference between their versions.

import { address, amended, go } from "../lib/address.js";
import { call, unlessWithheld } from "../lib/api.js";
import { difference } from "../lib/difference.js";
import { h } from "../lib/dom.js";
import { indented, UNKNOWN, word } from "../lib/format.js";
import { field, select } from "../lib/forms.js";
import { card, figures, link, page, section, snippet, table } from "../lib/layout.js";
import { pagedList } from "../lib/lists.js";

/** @typedef {import("../lib/address.js").Visit} Visit */

/** @param {Visit} visit */
export function schemas({ signal }) {
  return page(
    "Schemas",
    [],
    pagedList({
      label: "Subjects",
      signal,
      whenEmpty: `There is no subject that you may see. Serializers register theirs at ${location.origin}/registry.`,
      load: (page, signal) =>
        call("SchemaService/ListSubjects", page, signal).then((it) => [it.subjects, it]),
      columns: [
        ["Subject", (/** @type {Api.SchemaVersion} */ it) => link("schema", it.subject)],
        ["Format", (it) => word(it.format, "SCHEMA_FORMAT")],
        ["Latest version", (it) => it.version, "number"],
        ["Id", (it) => it.id, "number"],
      ],
    }),
  );
}

/** @param {Visit} visit */
export async function schema({ query, signal }) {
  const subject = query.name ?? "";
  const [{ versions }, settings] = await Promise.all([
    call("SchemaService/GetSubject", { subject }, signal),
    call("SchemaService/GetSchemaSettings", { subject }, signal).catch(unlessWithheld),
  ]);
  const find = (/** @type {string} */ number) =>
    versions.find((it) => String(it.version) === number);
  const shown = query.version
    ? find(query.version)
    : (versions.findLast((it) => !it.deleted) ?? versions.at(-1));
  if (!shown) throw new Error(`${subject} has no version ${query.version}.`);
  const base = query.against ? find(query.against) : versions[versions.indexOf(shown) - 1];
  const [now, old] = await Promise.all(
    [shown, base].map(
      async (it) =>
        it &&
        (await call("SchemaService/GetSchema", { subject, version: it.version }, signal)).schema,
    ),
  );
  const names = Object.fromEntries(
    versions.map((it) => [it.version, `${it.version}${it.deleted ? " (deleted)" : ""}`]),
  );
  const version = select(names, String(shown.version));
  const against = select({ ...names, none: "Nothing" }, String(base?.version ?? "none"));
  version.addEventListener("change", () => go(amended({ version: version.value, against: "" })));
  against.addEventListener("change", () => go(amended({ against: against.value })));
  const text = indented(now?.text ?? "");
  const references = now?.references ?? [];
  return page(
    subject,
    [],
    figures({
      Format: word(shown.format, "SCHEMA_FORMAT"),
      Id: shown.id,
      Versions: versions.length,
      Compatibility: settings ? word(settings.compatibility, "COMPATIBILITY") : UNKNOWN,
    }),
    h("div", { class: "toolbar" }, field("Version", version), field("Compare with", against)),
    old
      ? card(
          `Changes from version ${base?.version} to ${shown.version}`,
          snippet(difference(indented(old.text), text, " -+")),
        )
      : card(`Version ${shown.version}`, snippet(text)),
    references.length > 0 &&
      section(
        "References",
        table("References", references, [
          ["Name", (it) => it.name],
          [
            "Subject",
            (it) =>
              h(
                "a",
                { href: address("schema", { name: it.subject, version: String(it.version) }) },
                it.subject,
              ),
          ],
          ["Version", (it) => it.version, "number"],
        ]),
      ),
  );
}
