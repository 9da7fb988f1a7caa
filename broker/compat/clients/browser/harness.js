// What the console's tests share: a browser, the command line, and the checks of every page.
// With SCREENSHOTS=FOLDER, each page that is checked is saved there.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const axe = require("axe-core");
const { chromium } = require("playwright-core");

const { CHROMIUM, PROGRAM, SCREENSHOTS, TIDEGATE_ADMIN, TIDEGATE_TLS_CA } = process.env;
const ORIGIN = `${TIDEGATE_TLS_CA ? "https" : "http"}://${TIDEGATE_ADMIN}`;
const PATIENCE_MS = 60_000;

/** Runs `tidegate`. A line is split at spaces, and an array is not. */
const cli = (line, input = "") =>
  execFileSync(PROGRAM, Array.isArray(line) ? line : line.split(" "), { input, encoding: "utf8" });

class Visitor {
  constructor(page) {
    this.page = page;
  }

  async open(path) {
    await this.page.goto(`${ORIGIN}${path}`);
    await this.settled();
  }

  settled() {
    return this.page.locator("main:not([aria-busy]):has(h1):not(:has([aria-busy]))").waitFor();
  }

  /** The open dialog, or else the page. */
  get front() {
    return this.page.locator("dialog[open], body:not(:has(dialog[open]))");
  }

  press(name) {
    return this.front.getByRole("button", { name, exact: true }).click();
  }

  follow(name) {
    return this.page.getByRole("link", { name, exact: true }).first().click();
  }

  field(label) {
    return this.front.getByLabel(label, { exact: true });
  }

  sees(text) {
    return this.page.getByText(text).filter({ visible: true }).first().waitFor();
  }

  /** Waits until a table has this many rows, and gives their cells. */
  async rows(label, count) {
    const table = this.page.getByRole("group", { name: label, exact: true });
    await table.locator(`tbody > tr:nth-child(${count}):last-child`).waitFor();
    return table
      .locator("tbody > tr")
      .evaluateAll((rows) => rows.map((row) => [...row.cells].map((it) => it.textContent)));
  }

  /** Checks the page with axe, when it is wide and light, and when it is narrow and dark. */
  async check(name) {
    await this.settled();
    for (const [colorScheme, width] of [
      ["dark", 400],
      ["light", 1280],
    ]) {
      await this.page.emulateMedia({ colorScheme });
      await this.page.setViewportSize({ width, height: 860 });
      if (await this.page.evaluate(() => !window.axe)) await this.page.evaluate(axe.source);
      const { violations } = await this.page.evaluate(() =>
        axe.run({ preload: false, resultTypes: ["violations"] }),
      );
      const found = violations.map(
        (it) => `${it.id}: ${it.nodes[0].html} ${it.nodes[0].failureSummary}`,
      );
      assert.deepEqual(found, [], `${name}, ${colorScheme}`);
      const overflow = await this.page.evaluate(
        () => document.documentElement.scrollWidth - innerWidth,
      );
      assert.ok(overflow <= 0, `${name} is ${overflow} pixels too wide for ${width}`);
      if (SCREENSHOTS)
        await this.page.screenshot({ path: `${SCREENSHOTS}/${name}-${colorScheme}.png` });
    }
    console.log(`checked ${name}`);
  }
}

/** Runs a test. It fails if a page of the console throws, breaks its policy, or asks another host. */
async function test(body) {
  // No name resolves, so neither the browser nor the provider's pages reach beyond loopback.
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"];
  const browser = await chromium.launch({ executablePath: CHROMIUM, args });
  const page = await browser.newPage({ timezoneId: "UTC", ignoreHTTPSErrors: true });
  const faults = [];
  const isOwn = (url) => url.replace("blob:", "").startsWith(`${ORIGIN}/`);
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on(
    "console",
    (it) => /Content Security Policy|Trusted/.test(it.text()) && faults.push(it.text()),
  );
  page.on(
    "request",
    (it) =>
      isOwn(page.url()) && !it.isNavigationRequest() && !isOwn(it.url()) && faults.push(it.url()),
  );
  try {
    await body(new Visitor(page));
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(
      error,
      faults,
      page.url(),
      (await page.locator("body").innerText()).slice(0, 1500),
    );
    process.exitCode = 1;
  }
  await browser.close();
}

/** Orders as `KEY|JSON` lines. Every tenth has a negative amount. */
function orders(count) {
  const order = (id) => ({
    id,
    amount: id % 10 === 7 ? -5 : 20 + ((id * 37) % 180),
    region: id % 3 ? "eu" : "us",
    card: `4111-1111-1111-${1000 + id}`,
  });
  return Array.from(
    { length: count },
    (_, id) => `order-${id}|${JSON.stringify(order(id))}\n`,
  ).join("");
}

module.exports = { assert, cli, orders, test };
