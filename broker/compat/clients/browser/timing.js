// For the benchmark: prints the median milliseconds until each page shows its rows, as JSON.

const { test } = require("./harness.js");

const ROUNDS = 5;
const PAGES = {
  overview: "/console/",
  topics: "/console/topics",
  "a search for a topic": "/console/topics?q=topic-999",
  "a topic": "/console/topic?name=topic-999&tab=partitions",
  groups: "/console/groups",
};

test(async ({ page }) => {
  // The page notes the time itself, so that Playwright's polling is not counted.
  await page.addInitScript(() => {
    const note = () => {
      if (!document.querySelector("tbody tr")) return;
      requestAnimationFrame(() => {
        window.usableAt ??= performance.now();
      });
    };
    new MutationObserver(note).observe(document, { childList: true, subtree: true });
  });
  const medians = {};
  for (const [name, path] of Object.entries(PAGES)) {
    const times = [];
    for (let round = 0; round < ROUNDS; round++) {
      await page.goto(`http://${process.env.TIDEGATE_ADMIN}${path}`);
      times.push(await (await page.waitForFunction(() => window.usableAt)).jsonValue());
    }
    medians[name] = times.sort((left, right) => left - right)[(ROUNDS - 1) / 2];
  }
  console.log(JSON.stringify(medians));
});
