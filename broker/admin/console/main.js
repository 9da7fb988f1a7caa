// Shows the page that the address names.

import { address, currentPage, currentQuery, go, reload } from "./lib/address.js";
import { fill, h, landmark } from "./lib/dom.js";
import { button } from "./lib/forms.js";
import { empty, failure, page, row } from "./lib/layout.js";
import { access } from "./pages/access.js";
import { audit } from "./pages/audit.js";
import { balance } from "./pages/balance.js";
import { group, groups } from "./pages/groups.js";
import { account, describeSession, login } from "./pages/login.js";
import { mirror, mirrors } from "./pages/mirrors.js";
import { overview } from "./pages/overview.js";
import { plugin, plugins } from "./pages/plugins.js";
import { remote } from "./pages/remote.js";
import { ruleEditor } from "./pages/rule-editor.js";
import { rule, rules } from "./pages/rules.js";
import { schema, schemas } from "./pages/schemas.js";
import { topic } from "./pages/topic.js";
import { topics } from "./pages/topics.js";

/** @typedef {(visit: import("./lib/address.js").Visit) => Node | Promise<Node>} Page */

/** Each section's pages, of which the first has the link. @type {Record<string, Record<string, Page>>} */
const SECTIONS = {
  Overview: { "": overview },
  Topics: { topics, topic },
  Rules: { rules, rule, "rule-editor": ruleEditor },
  Groups: { groups, group },
  Schemas: { schemas, schema },
  Plugins: { plugins, plugin },
  Mirrors: { mirrors, mirror },
  Balance: { balance },
  "Remote storage": { remote },
  Access: { access },
  "Audit log": { audit },
};

/** A page that comes sooner replaces the last one without a flicker. */
const LOADING_DELAY_MS = 200;

const main = landmark("main");
let leaving = new AbortController();
let shownAddress = "";
/** @type {import("./pages/login.js").Session | undefined} */
let session;

/** @param {import("./lib/address.js").Visit} visit */
async function render(visit) {
  session ??= await describeSession();
  const name = currentPage();
  const sections = session.principal ? Object.entries(SECTIONS) : [];
  fill(landmark("account"), account(session));
  fill(
    landmark("sections"),
    sections.map(([label, pages]) =>
      h(
        "a",
        {
          href: address(Object.keys(pages)[0]),
          "aria-current": Object.hasOwn(pages, name) && "true",
        },
        label,
      ),
    ),
  );
  if (!session.principal || name === "login") return login(session, visit);
  const found = sections.find(([, pages]) => Object.hasOwn(pages, name))?.[1][name];
  return (
    found?.(visit) ?? page("No such page", [], empty("The console has nothing at this address."))
  );
}

async function show() {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const [isFirst, isNew] = [!shownAddress, shownAddress !== location.href];
  shownAddress = location.href;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  main.ariaBusy = "true";
  const slow = setTimeout(
    () => signal.aborted || fill(main, page("Loading…", [])),
    LOADING_DELAY_MS,
  );
  const content = await render({ query: currentQuery(), signal }).catch((error) =>
    page("This page cannot be shown", [], failure(error), row(button("Try again", reload))),
  );
  clearTimeout(slow);
  if (signal.aborted) return;
  fill(main, content).ariaBusy = null;
  const heading = main.querySelector("h1");
  document.title = `${heading?.textContent} · Tidegate`;
  // A screen reader then announces the page, and Tab goes on from its top.
  const first = main.querySelector("[autofocus]") ?? (isFirst ? undefined : heading);
  if (first instanceof HTMLElement) first.focus({ preventScroll: !isNew });
}

addEventListener("click", (event) => {
  const href = event.target instanceof Element && event.target.closest("a")?.getAttribute("href");
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (!href || !isPlain || !(href.startsWith("/console/") || href === "#main")) return;
  event.preventDefault();
  if (href === "#main") main.focus();
  else go(href);
});
addEventListener("logout", () => {
  session = undefined;
  show();
});
addEventListener("popstate", show);
addEventListener("visit", show);
show();
