// Plugins: their versions, figures and logs.

import { address, go, reload } from "../lib/address.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, counted, integer, rounded, time, UNKNOWN, word } from "../lib/format.js";
import { ask, button, destructive, field, input } from "../lib/forms.js";
import {
  badge,
  code,
  empty,
  faint,
  later,
  link,
  notice,
  page,
  row,
  section,
  table,
} from "../lib/layout.js";
import { callPaged, pagedList } from "../lib/lists.js";

/** @typedef {import("../lib/address.js").Visit} Visit */

const MAX_MODULE_BYTES = 64 << 20;

const perRecord = (/** @type {Api.Stats | undefined} */ it) =>
  Number(it?.records) ? rounded(Number(it?.timeUs) / Number(it?.records)) : UNKNOWN;

/** @type {import("../lib/layout.js").Column<{stats?: Api.Stats}>[]} */
const STATS_COLUMNS = [
  ["Records", (it) => integer(it.stats?.records), "number"],
  ["Refused or dropped", (it) => integer(it.stats?.refusals), "number"],
  ["Rewritten", (it) => integer(it.stats?.rewrites), "number"],
  ["Failures", (it) => integer(it.stats?.failures), "number"],
  ["µs a record", (it) => perRecord(it.stats), "number"],
];

/** @param {Api.Plugin} plugin */
const stateOf = ({ disabled, versions }) =>
  row(
    disabled ? badge("disabled", "bad") : badge("enabled", "good"),
    versions.some((it) => it.bundled) && badge("bundled"),
  );

/** @param {Visit} visit */
export function plugins({ signal }) {
  return page(
    "Plugins",
    button("Deploy a plugin", () => deploy(""), "primary"),
    pagedList({
      label: "Plugins",
      signal,
      whenEmpty: "There are no plugins.",
      load: (page, signal) =>
        call("PluginService/ListPlugins", page, signal).then((it) => [it.plugins, it]),
      columns: [
        ["Name", (/** @type {Api.Plugin} */ it) => link("plugin", it.name)],
        ["Kind", (it) => word(it.kind, "PLUGIN_KIND")],
        ["State", stateOf],
        ["Current version", (it) => it.currentVersion, "number"],
      ],
    }),
  );
}

/** @param {Visit} visit */
export async function plugin({ query: { name = "" }, signal }) {
  const lists = { Rules: "/attachments", Views: "/views", Versions: "-/plugin/versions" };
  const load = () => callPaged("PluginService/GetPlugin", { name }, signal, lists);
  const paged = await load();
  const described = paged.reply;
  const found = /** @type {Api.Plugin} */ (described.plugin);
  const usesOf = (/** @type {typeof paged} */ it) => it.total("Rules") + it.total("Views");
  const deploying = button("Deploy a version", () => deploy(name));
  return page(
    name,
    [button("Refresh", reload), deploying, switchButton(found, () => load().then(usesOf))],
    row(stateOf(found), faint(word(found.kind, "PLUGIN_KIND"))),
    described.notices.map((it) => notice(`${it.source}: ${it.plugin} ${it.message}`, "warn")),
    section(
      "Uses",
      usesOf(paged) === 0 && empty("No rule or view uses it."),
      described.attachments.length > 0 &&
        paged.table("Rules", described.attachments, [
          ["Rule", (it) => link("rule", it.attachment?.name ?? "")],
          ...STATS_COLUMNS,
        ]),
      described.views.length > 0 &&
        paged.table("Views", described.views, [
          ["View", (it) => link("topic", it.view)],
          ...STATS_COLUMNS,
        ]),
    ),
    section(
      "Versions",
      paged.table("Versions", found.versions, [
        ["Version", (it) => it.version],
        ["Deployed", (it) => (it.bundled ? "With the broker" : time(it.deployedUnixMs))],
        ["SHA-256", (it) => h("code", { title: it.digest }, it.digest.slice(0, 16))],
        ["Size", (it) => bytes(it.sizeBytes), "number"],
        [
          "",
          (it) =>
            it.version === found.currentVersion
              ? badge("current", "good")
              : rollBackButton(found, it.version),
        ],
      ]),
    ),
    described.parameters.length > 0 &&
      section(
        "Parameters",
        table("Parameters", described.parameters, [
          ["Name", (it) => code(it.name)],
          ["Meaning", (it) => it.meaning],
        ]),
      ),
    section(
      "Log",
      later(() => log(name, signal)),
    ),
  );
}

/** @param {string} plugin @param {AbortSignal} signal */
async function log(plugin, signal) {
  const paged = await callPaged("PluginService/StreamPluginLogs", { plugin }, signal, { Log: "-" });
  return paged.table(
    "Log",
    paged.reply,
    [
      ["Time", (it) => time(it.timeUnixMs)],
      ["Broker", (it) => it.brokerId],
      ["Level", (it) => word(it.level, "LOG_LEVEL")],
      ["Source", (it) => it.source],
      ["Message", (it) => code(it.message)],
    ],
    "It has logged nothing since the brokers started.",
  );
}

/** @param {Api.Plugin} plugin @param {() => Promise<number>} countUses */
function switchButton({ name, disabled, revision }, countUses) {
  const act = () =>
    call("PluginService/SetPluginDisabled", {
      name,
      disabled: !disabled,
      expectedRevision: revision,
    });
  const stakes = async () => `It is used in ${counted(await countUses(), "place")}.`;
  if (disabled) {
    const body = h("p", {}, "Its rules are in force again at once.");
    return button("Enable", () =>
      ask({
        title: `Enable ${name}?`,
        verb: "Enable",
        stakes,
        body,
        act: () => act().then(() => `Enabled ${name}.`),
      }),
    );
  }
  const loss =
    "A disabled policy or partitioner lets everything through, and a disabled filter closes its views.";
  return destructive({ verb: "Disable", what: name, stakes, loss, act, done: `Disabled ${name}.` });
}

/** @param {Api.Plugin} plugin @param {number} version */
const rollBackButton = ({ name, currentVersion, revision }, version) =>
  destructive({
    verb: version < currentVersion ? "Roll back" : "Switch",
    what: `to version ${version}`,
    loss: `Every rule and view that pins no version stops running version ${currentVersion} at once.`,
    act: () => call("PluginService/RollbackPlugin", { name, version, expectedRevision: revision }),
    done: `${name} runs version ${version}.`,
  });

/** @param {File} file @returns {Promise<string>} */
function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** @param {string} known */
function deploy(known) {
  const [name, module] = [
    input(known, { required: true }),
    h("input", { type: "file", accept: ".wasm", required: true }),
  ];
  ask({
    title: known ? `Deploy a version of ${known}` : "Deploy a plugin",
    verb: "Deploy",
    body: [
      !known && field("Name", name),
      field("WebAssembly module", module, {
        hint: "It runs at once in every rule and view of this plugin that pins no version.",
      }),
    ],
    act: async () => {
      const file = module.files?.[0];
      if (!file || file.size > MAX_MODULE_BYTES)
        throw new Error("Choose a module of at most 64 MiB.");
      const { plugin } = await call("PluginService/DeployPlugin", {
        name: name.value,
        module: await base64Of(file),
      });
      return `${name.value} runs version ${plugin?.currentVersion}.`;
    },
    next: () => go(address("plugin", { name: name.value })),
  });
}
