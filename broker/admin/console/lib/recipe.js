// The command and the manifest that make a rule.

import { h } from "./dom.js";
import { word } from "./format.js";
import { card, snippet } from "./layout.js";

/** @typedef {[string, string | number | boolean | undefined][]} Options */

/** @param {string} text */
const shellWord = (text) =>
  /^[\w./=,:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

/** A JSON string is a YAML one too. @param {string | number | boolean | undefined} value */
const yamlValue = (value) =>
  typeof value === "string" &&
  /^[a-z][\w.-]*$/.test(value) &&
  !["null", "true", "false"].includes(value)
    ? value
    : JSON.stringify(value);

/** Both would take a leading `@` for a file's name. @param {Record<string, string>} params @returns {Options} */
const paramsOf = (params) =>
  Object.entries(params)
    .sort()
    .map(([name, value]) => [name, value.replace(/^@/, "@@")]);

/** @param {Options} options */
const given = (options) =>
  options.filter(([, value]) => value !== undefined && value !== "" && value !== 0);

/** @param {Options} options */
const flags = (options) =>
  given(options).map(([name, it]) =>
    it === true ? `--${name}` : `--${name} ${shellWord(String(it))}`,
  );

/** @param {Record<string, string>} params */
const paramFlags = (params) =>
  flags(paramsOf(params).map(([name, it]) => ["param", `${name}=${it}`]));

/** An item of a YAML list. @param {Options} options @param {Record<string, string>} params */
function item(options, params = {}) {
  const lines = given(options).map(
    ([name, it], at) => `${at ? " " : "-"} ${name}: ${yamlValue(it)}`,
  );
  const inner = paramsOf(params).map(([name, it]) => `    ${yamlValue(name)}: ${yamlValue(it)}`);
  return [...lines, ...(inner.length ? ["  params:", ...inner] : [])].map((line) => `  ${line}`);
}

/** @param {{onError?: string, limits?: Api.Limits}} rule @returns {Options} */
const sandboxOf = ({ onError = "ON_ERROR_FAIL", limits }) => [
  ["on-error", onError === "ON_ERROR_FAIL" ? "" : word(onError, "ON_ERROR")],
  ["timeout-ms", limits?.timeoutMs],
  ["memory-mib", limits?.memoryMib],
];

/** @param {string[]} command @param {string[]} manifest */
const recipe = (command, manifest) =>
  h(
    "div",
    { class: "columns" },
    card("As a command", snippet(command.join(" \\\n  "))),
    card("For tidegate apply", snippet(manifest.join("\n"))),
  );

/** @param {Partial<Api.Attachment> & Pick<Api.Attachment, "plugin" | "params" | "mode">} rule */
export function ruleRecipe(rule) {
  /** @type {Options} */
  const options = [
    ["name", rule.name],
    ["topic", rule.topic],
    ["topic-pattern", rule.topicPattern],
    ["cluster", rule.cluster],
    ["version", rule.version],
    ["mode", word(rule.mode, "MODE")],
    ["dead-letter-topic", rule.deadLetterTopic],
    ...sandboxOf(rule),
  ];
  return recipe(
    [
      `tidegate plugin attach ${shellWord(rule.plugin)}`,
      ...flags(options),
      ...paramFlags(rule.params),
    ],
    ["attachments:", ...item([["plugin", rule.plugin], ...options], rule.params)],
  );
}

/** @param {Partial<Api.View> & Pick<Api.View, "name" | "topic" | "filters">} view */
export function viewRecipe(view) {
  /** @type {Options} */
  const options = [
    ["topic", view.topic],
    ...sandboxOf(view),
    ["skip-markers", view.noSkipMarkers ? false : undefined],
  ];
  const chain = view.filters.flatMap(({ plugin, version, params }) => [
    ...flags([["plugin", version ? `${plugin}@${version}` : plugin]]),
    ...paramFlags(params),
  ]);
  const filters = view.filters.flatMap((it) =>
    item(
      [
        ["plugin", it.plugin],
        ["version", it.version],
      ],
      it.params,
    ),
  );
  return recipe(
    [`tidegate view create ${shellWord(view.name)}`, ...flags(options), ...chain],
    [
      "views:",
      ...item([["name", view.name], ...options]),
      "    filters:",
      ...filters.map((line) => `    ${line}`),
    ],
  );
}
