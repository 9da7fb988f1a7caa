// The rules that are attached, and the steps from shadow mode to enforcement.

import { address, go } from "../lib/address.js";
import { call, keepFresh } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { counted, integer, time, word } from "../lib/format.js";
import { ask, button, destructive } from "../lib/forms.js";
import {
  badge,
  card,
  code,
  failure,
  figures,
  link,
  notice,
  page,
  row,
  section,
  stack,
  table,
} from "../lib/layout.js";
import { PAGE_SIZE, pagedList, pager } from "../lib/lists.js";
import { ruleRecipe } from "../lib/recipe.js";
import { KINDS } from "./rule-editor.js";
import { parameters } from "./view.js";

/** @typedef {import("../lib/address.js").Visit} Visit */

const REFRESH_MS = 3000;

/** @param {Api.Attachment} rule */
const modeOf = ({ mode }) => badge(word(mode, "MODE"), mode === "MODE_SHADOW" ? "warn" : "good");

/** @param {Api.Attachment} rule */
const targetOf = ({ topic, topicPattern }) =>
  topic ? link("topic", topic) : topicPattern ? code(topicPattern) : "every topic";

/** @type {import("../lib/layout.js").Column<Api.Attachment>[]} */
export const RULE_COLUMNS = [
  ["Name", (it) => link("rule", it.name)],
  ["Mode", modeOf],
  ["Plugin", (it) => link("plugin", it.plugin)],
  ["Covers", targetOf],
  ["Parameters", (it) => parameters(it.params)],
];

/** @param {Visit} visit */
export function rules({ signal }) {
  const actions = [
    h("a", { class: "button primary", href: address("rule-editor") }, "Write a rule"),
    h("a", { class: "button", href: address("topics", { show: "views" }) }, "See the views"),
  ];
  return page(
    "Rules",
    actions,
    pagedList({
      label: "Rules",
      signal,
      whenEmpty:
        "There are no rules yet. Write one, and see what it would do before it is in force.",
      load: (page, signal) =>
        call("PluginService/ListAttachments", page, signal).then((it) => [it.attachments, it]),
      columns: RULE_COLUMNS,
    }),
  );
}

/** @param {Visit} visit */
export async function rule({ query: { name = "", page: pageToken }, signal }) {
  const { attachment } = await call("PluginService/GetAttachment", { name }, signal);
  const found = /** @type {Api.Attachment} */ (attachment);
  const [counts, producers] = [stack(), stack()];
  const isShadow = found.mode === "MODE_SHADOW";
  const describe = async () => {
    const described = await call("PluginService/GetPlugin", { name: found.plugin }, signal);
    const stats = described.attachments.find((it) => it.attachment?.name === name)?.stats;
    return { ...described, stats };
  };
  const countRefusals = async () => (await describe()).stats?.refusals ?? "0";
  const wanted = { plugin: found.plugin, attachment: name, pageSize: PAGE_SIZE, pageToken };
  const refresh = async () => {
    const [{ stats, notices, plugin }, listed] = await Promise.all([
      describe(),
      call("PluginService/ListRefusals", wanted, signal),
    ]);
    fill(
      counts,
      notices.map((it) => it.source === name && notice(`${it.plugin} ${it.message}`, "warn")),
      figures({
        "Records seen": integer(stats?.records),
        [isShadow ? "Would be refused" : "Refused"]: integer(stats?.refusals),
        Rewritten: integer(stats?.rewrites),
        Failures: integer(stats?.failures),
      }),
    );
    if (!producers.contains(document.activeElement)) {
      fill(producers, producerTable(listed.counts), pager("page", listed.nextPageToken, undefined));
    }
    return plugin?.kind;
  };
  const kind = await refresh();
  keepFresh(REFRESH_MS, signal, () => refresh().catch((error) => fill(counts, failure(error))));
  const steps = Object.entries(modesOf(kind)).map(
    ([mode, [verb, effect]], at) =>
      mode !== found.mode &&
      button(
        verb,
        () => changeMode(found, /** @type {Api.Mode} */ (mode), verb, effect, countRefusals),
        isShadow && !at ? "primary" : "",
      ),
  );
  const editor = address("rule-editor", { topic: found.topic, kind: found.plugin, edit: name });
  const isEditable = found.topic && Object.hasOwn(KINDS, found.plugin);
  return page(
    name,
    [steps, isEditable && h("a", { class: "button", href: editor }, "Change"), detachButton(found)],
    card(
      "The rule",
      row(modeOf(found), link("plugin", found.plugin), "on", targetOf(found)),
      parameters(found.params),
    ),
    counts,
    section(
      isShadow ? "Producers that would break it" : "Producers that have broken it",
      producers,
    ),
    ruleRecipe(found),
  );
}

/** @param {Api.ListRefusalsResponse_Count[]} refusals */
function producerTable(refusals) {
  return table(
    "Producers",
    refusals,
    [
      ["Producer", (it) => it.principal],
      ["Client id", (it) => it.clientId],
      ["In shadow mode", (it) => integer(it.shadow), "number"],
      ["Refused", (it) => integer(it.refused), "number"],
      ["Latest", (it) => time(it.lastUnixMs)],
      ["Latest reason", (it) => it.example],
    ],
    "None so far. This updates as records arrive.",
  );
}

/** Each mode's button and effect. @param {Api.PluginKind | undefined} kind @returns {Record<string, [string, string]>} */
function modesOf(kind) {
  /** @type {Record<string, [string, string]>} */
  const modes = {
    MODE_SHADOW: [
      "Back to shadow mode",
      "The rule then only counts, and no longer protects anything.",
    ],
  };
  if (kind === "PLUGIN_KIND_PARTITIONER") {
    return {
      MODE_ROUTE: ["Enforce", "Records are then moved to the partition that the rule chooses."],
      ...modes,
    };
  }
  if (kind === "PLUGIN_KIND_TOPIC_POLICY") {
    return {
      MODE_ENFORCE: ["Enforce", "Changes to topics that break the rule are then refused."],
      ...modes,
    };
  }
  const effect =
    kind === "PLUGIN_KIND_FILTER"
      ? "What the filter masks or drops is then never stored, and cannot be recovered."
      : "A batch with a record that breaks the rule is then refused, and its producer gets an error.";
  return {
    MODE_ENFORCE: ["Enforce", effect],
    MODE_DIVERT: [
      "Divert to dead letters",
      "The rule is then in force. Faulty records go to a dead-letter topic, and their producers get no error.",
    ],
    ...modes,
  };
}

/**
 * @param {Api.Attachment} rule @param {Api.Mode} mode @param {string} verb @param {string} effect
 * @param {() => Promise<string>} countRefusals
 */
function changeMode(rule, mode, verb, effect, countRefusals) {
  const attachment = {
    ...rule,
    mode,
    deadLetterTopic: mode === "MODE_DIVERT" ? rule.deadLetterTopic : "",
  };
  ask({
    title: `${verb}: ${rule.name}?`,
    verb,
    stakes: async () => {
      const refused = rule.mode === "MODE_SHADOW" ? await countRefusals() : "0";
      const warning = `In shadow mode, ${counted(refused, "record")} broke it.`;
      return refused !== "0" && notice(warning, "warn");
    },
    body: h("p", {}, effect),
    act: async () => {
      await call("PluginService/PutAttachment", { attachment, expectedRevision: rule.revision });
      return `${rule.name} is in mode ${word(mode, "MODE")}.`;
    },
  });
}

/** @param {Api.Attachment} rule */
const detachButton = ({ name, revision }) =>
  destructive({
    verb: "Delete",
    what: `the rule ${name}`,
    loss: "Records are no longer checked by it, and its parameters and counts are lost.",
    act: () => call("PluginService/DeleteAttachment", { name, expectedRevision: revision }),
    done: `Deleted ${name}.`,
    next: () => go(address("rules")),
  });
