// Writes a rule, and shows what it would do as it is typed.

import { address, go, remember } from "../lib/address.js";
import { call, messageOf } from "../lib/api.js";
import { fill, h, newId } from "../lib/dom.js";
import { word } from "../lib/format.js";
import { ask, debounced, field, form, input, submit, textArea } from "../lib/forms.js";
import {
  empty,
  failure,
  faint,
  link,
  notice,
  page,
  row,
  section,
  stack,
  tabs,
  toast,
} from "../lib/layout.js";
import { ruleRecipe, viewRecipe } from "../lib/recipe.js";
import { markedMistake, verdicts } from "../lib/record.js";

/** @typedef {import("../lib/address.js").Visit} Visit */

/**
 * Each kind's name, and the labels and examples of its parameters. All but `view` are plugins.
 * @type {Record<string, {label: string, expr?: [string, string], fields?: [string, string]}>}
 */
export const KINDS = {
  require: { label: "Refuse records", expr: ["Accept a record only if", "value.amount > 0"] },
  view: {
    label: "Filter and mask in a view",
    expr: ["Show a record only if", "value.region == 'eu'"],
    fields: ["Fields to mask", "card,customer.email"],
  },
  mask: { label: "Mask before storing", fields: ["Fields to mask", "card,customer.email"] },
  "partition-by": {
    label: "Partition by a field",
    expr: ["Choose the partition by", "value.customer.id"],
  },
  "valid-schema": { label: "Require the schema" },
};

/** @param {Visit} visit */
export async function ruleEditor(visit) {
  const { topic, kind = "require", edit } = visit.query;
  if (!topic) return topicChoice(visit);
  if (!Object.hasOwn(KINDS, kind)) throw new Error(`There is no kind of rule named ${kind}.`);
  const { attachments } = await call("TopicService/GetTopic", { name: topic }, visit.signal);
  const existing = attachments.find((it) => it.name === edit && it.plugin === kind);
  if (edit && !existing) throw new Error(`${topic} has no rule ${edit}.`);
  const labels = Object.fromEntries(Object.entries(KINDS).map(([key, it]) => [key, it.label]));
  const kinds = tabs(
    kind,
    labels,
    (it) => address("rule-editor", { topic, kind: it }),
    "Kinds of rule",
  );
  const title = [
    existing ? `Change ${existing.name} on ` : "Write a rule for ",
    link("topic", topic),
  ];
  return page(title, [], !existing && kinds, editor(topic, kind, existing, visit));
}

/** @param {Visit} visit */
function topicChoice({ signal }) {
  const names = h("datalist", { id: newId() });
  const topic = input("", { list: names.id, required: true, autofocus: true });
  const suggest = debounced(signal, async (own) => {
    const request = { nameContains: topic.value, pageSize: 20 };
    const reply = await call("MonitorService/ListTopicFigures", request, own).catch(
      () => undefined,
    );
    if (reply)
      fill(
        names,
        reply.topics.map((it) => !it.isView && h("option", { value: it.name })),
      );
  });
  topic.addEventListener("input", () => suggest());
  suggest(0);
  const fields = h("div", { class: "toolbar" }, field("Topic", topic), submit("Go on"), names);
  return page(
    "Write a rule",
    [],
    form(() => go(address("rule-editor", { topic: topic.value })), fields),
  );
}

/** @param {string} topic @param {string} kind @param {Api.Attachment | undefined} existing @param {Visit} visit */
function editor(topic, kind, existing, { query, signal }) {
  const [about, isView] = [KINDS[kind], kind === "view"];
  const expr = textArea(query.expr ?? existing?.params.expr, {
    rows: 2,
    placeholder: about.expr?.[1],
    autofocus: true,
  });
  const fields = input(query.fields ?? existing?.params.fields, {
    class: "code",
    placeholder: about.fields?.[1],
  });
  const name = input(existing?.name ?? query.name, {
    required: isView,
    placeholder: isView ? "" : "Optional",
  });
  const [mistake, results, recipe] = [stack(), stack(), stack()];
  const typed = () => ({
    ...(about.expr && expr.value.trim() && { expr: expr.value }),
    ...(about.fields && fields.value.trim() && { fields: fields.value }),
  });
  /** @returns {Api.ViewFilter[]} */
  const steps = () => {
    const { expr, fields } = typed();
    const params = { ...existing?.params, ...typed() };
    const isBlank = (about.expr || about.fields) && !expr && !fields && !existing?.params.keep;
    if (!isView) return isBlank ? [] : [{ plugin: kind, version: existing?.version, params }];
    return [
      ...(expr ? [{ plugin: "where", params: { expr } }] : []),
      ...(fields ? [{ plugin: "mask", params: { fields } }] : []),
    ];
  };
  const view = () => ({ name: name.value || `${topic}-view`, topic, filters: steps() });
  const attachment = () => ({
    ...(existing ?? { name: name.value, topic, mode: /** @type {const} */ ("MODE_SHADOW") }),
    ...steps()[0],
  });

  const preview = debounced(signal, async (own) => {
    const request = {
      topic,
      view: isView ? view().name : "",
      steps: steps(),
      limits: existing?.limits,
    };
    const isBlank = request.steps.length === 0;
    fill(recipe, !isBlank && (isView ? viewRecipe(view()) : ruleRecipe(attachment())));
    try {
      const reply = isBlank ? undefined : await call("RecordService/PreviewRule", request, own);
      fill(results, reply ? verdicts(reply.records) : await examples(topic, own));
      fill(mistake);
      expr.ariaInvalid = null;
    } catch (error) {
      if (own.aborted) return;
      const marked = markedMistake(expr.value, messageOf(error));
      fill(mistake, marked, failure(error));
      expr.ariaInvalid = marked ? "true" : null;
      // The records stay, because they help with the typing, but their verdicts would mislead.
      fill(results, await examples(topic, own).catch(() => undefined));
    }
    if (!own.aborted) results.ariaBusy = null;
  });
  const changed = (/** @type {number | undefined} */ delayMs) => {
    results.ariaBusy = "true";
    preview(delayMs);
  };
  const save = async () => {
    if (steps().length === 0) throw new Error("Write the rule first.");
    if (isView) return createView(view());
    return existing ? confirmChange({ ...existing, ...steps()[0] }) : putInShadow(attachment());
  };
  const verb = isView ? "Create the view" : existing ? "Save" : "Put it in shadow mode";
  const effect = isView
    ? "The topic itself is not changed."
    : "In shadow mode a rule only counts, and changes nothing.";
  const editing = form(
    save,
    h(
      "div",
      { class: "columns" },
      about.expr &&
        field(about.expr[0], expr, {
          hint: "A CEL expression over value, key, headers, timestamp and principal",
        }),
      about.fields && field(about.fields[0], fields, { hint: "Their paths, with commas between" }),
    ),
    mistake,
    h(
      "div",
      { class: "toolbar" },
      !existing && field(isView ? "Name of the view" : "Name", name),
      submit(verb),
    ),
    !existing && faint(effect),
  );
  editing.classList.add("card");
  editing.addEventListener("input", () => {
    remember({ expr: "", fields: "", ...typed(), name: existing ? "" : name.value });
    changed(undefined);
  });
  fill(results, empty("Loading…"));
  changed(0);
  const asText = h(
    "details",
    {},
    h("summary", {}, "The command and the manifest that make it"),
    recipe,
  );
  return [editing, asText, section("What it would do", results)];
}

/** The newest records, for a rule that cannot be tried yet. @param {string} topic @param {AbortSignal} signal */
async function examples(topic, signal) {
  const { records } = await call("RecordService/ReadRecords", { topic, limit: 5 }, signal);
  if (records.length === 0)
    return empty("The topic has no records to try a rule on. Produce some first.");
  const values = records.map((it) => h("pre", {}, it.value?.text.slice(0, 500) ?? "null"));
  return h(
    "div",
    { class: "card stack" },
    row(faint("The verdicts appear as you type. The newest values are:")),
    values,
  );
}

/** @param {Api.Sparse<Api.View>} view */
async function createView(view) {
  await call("ViewService/CreateView", { view });
  toast(`Created the view ${view.name}.`);
  go(address("topic", { name: view.name }));
}

/** @param {Api.Sparse<Api.Attachment>} attachment */
async function putInShadow(attachment) {
  // Putting a rule over one of the same name would switch that one off.
  const { replaced } = await call("PluginService/PutAttachment", {
    attachment,
    validateOnly: true,
  });
  if (replaced)
    throw new Error(`There is a rule named ${replaced.name} already. Give this one another name.`);
  const reply = await call("PluginService/PutAttachment", { attachment, expectedRevision: "0" });
  toast("The rule is in shadow mode.");
  go(address("rule", { name: reply.attachment?.name }));
}

/** @param {Api.Attachment} attachment */
function confirmChange(attachment) {
  const { name, mode, revision } = attachment;
  ask({
    title: `Change ${name}?`,
    verb: "Save",
    body: notice(
      `It stays in mode ${word(mode, "MODE")}, and applies from the next batch on.`,
      mode === "MODE_SHADOW" ? "" : "warn",
    ),
    act: () =>
      call("PluginService/PutAttachment", { attachment, expectedRevision: revision }).then(
        () => `Changed ${name}.`,
      ),
    next: () => go(address("rule", { name })),
  });
}
