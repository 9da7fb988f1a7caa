// The parts of a topic's page that only a view has.

import { address, go, remember } from "../lib/address.js";
import { call } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { destructive, field, form, input, submit } from "../lib/forms.js";
import { code, faint, link, notice, stack, table } from "../lib/layout.js";
import { viewRecipe } from "../lib/recipe.js";
import { verdicts } from "../lib/record.js";

/** @typedef {import("../lib/address.js").Visit} Visit */

/** @param {Record<string, string>} params */
export const parameters = (params) =>
  Object.entries(params)
    .sort()
    .map(([name, value]) =>
      h(
        "div",
        {},
        faint(`${name}: `),
        code(value.length > 300 ? `${value.slice(0, 300)}…` : value),
      ),
    );

/** @param {string} name @param {Visit} visit */
export async function viewDefinition(name, { signal }) {
  const { view, notices } = await call("ViewService/GetView", { name }, signal);
  return (
    view && [
      notices.map((it) => notice(`${it.plugin} ${it.message}`, "warn")),
      table("Filters", view.filters, [
        ["Filter", (it) => link("plugin", it.plugin)],
        ["Version", (it) => it.version ?? "current"],
        ["Parameters", (it) => parameters(it.params)],
      ]),
      viewRecipe(view),
    ]
  );
}

/** It waits for a click, so that following a link writes nothing to the audit log. @param {string} view @param {Visit} visit */
export function viewPreview(view, { query, signal }) {
  const [user, results] = [input(query.user, { required: true, placeholder: "alice" }), stack()];
  const claims = input(query.claims, { class: "code", placeholder: '{"tenant": "acme"}' });
  const preview = async () => {
    remember({ user: user.value, claims: claims.value });
    fill(results);
    const principal = user.value.startsWith("User:") ? user.value : `User:${user.value}`;
    const { records, mayRead } = await call(
      "RecordService/PreviewView",
      { view, principal, claims: claims.value || undefined },
      signal,
    );
    const refusal = `The ACLs do not let ${principal} read this view. This is what it would get if they did.`;
    fill(results, mayRead === false && notice(refusal, "warn"), verdicts(records));
  };
  const fields = h(
    "div",
    { class: "toolbar" },
    field("User", user),
    field("Claims of its token", claims, { wide: true }),
    submit("Preview"),
  );
  return [
    form(
      preview,
      fields,
      faint("This takes READ on the view's topic, and is written to the audit log."),
    ),
    results,
  ];
}

/** @param {string} name */
export const deleteViewButton = (name) =>
  destructive({
    verb: "Delete",
    what: `the view ${name}`,
    loss: "Its consumers stop getting records, and its filters are lost. The topic under it is not touched.",
    act: () => call("ViewService/DeleteView", { name }),
    done: `Deleted ${name}.`,
    next: () => go(address("topics")),
  });
