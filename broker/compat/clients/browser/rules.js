// A rule from its first letter to its enforcement, a view, and dead letters.

const { execFileSync } = require("node:child_process");
const { assert, cli, orders, test } = require("./harness.js");

/** Checks that the page's manifest describes what exists, and that its command makes the same. */
async function checkRecipe(visitor, removal) {
  const [command, manifest] = await visitor.page.locator(".columns pre").allTextContents();
  const checkNoDrift = () => cli("apply -f - --dry-run --fail-on-drift", manifest);
  checkNoDrift();
  cli(removal);
  execFileSync("bash", ["-c", command.replace("tidegate", '"$PROGRAM"')]);
  checkNoDrift();
  await visitor.page.reload();
}

test(async (visitor) => {
  const { page } = visitor;
  cli("topic create orders --partitions 3");
  cli("produce orders --key-separator |", orders(40));
  await visitor.open("/console/rules");
  await visitor.follow("Write a rule");
  await visitor.field("Topic").fill("orders");
  await visitor.press("Go on");

  const expression = visitor.field("Accept a record only if");
  await expression.fill("value.amount > 0 && regio == 'eu'");
  assert.equal(await page.locator("mark").textContent(), "regio");
  await visitor.check("rule-mistake");
  await expression.fill("value.amount > 0 && value.region != 'it\\'s'");
  await visitor.press("4 refused");
  await visitor.rows("Before and after", 4);
  await page.reload();
  await visitor.sees("36 kept");
  await visitor.field("Name").fill("positive");
  await visitor.press("Put it in shadow mode");
  await visitor.sees("None so far");
  await checkRecipe(visitor, "plugin detach require --name positive");

  const bad = '{"amount": -1, "region": "eu"}\n';
  cli("produce orders", bad);
  assert.deepEqual((await visitor.rows("Producers", 1))[0].slice(0, 4), [
    "User:ANONYMOUS",
    "tidegate",
    "1",
    "0",
  ]);
  await visitor.check("rule");
  cli("produce orders", bad);
  await visitor.press("Enforce");
  await visitor.sees("2 records broke it");
  await visitor.press("Enforce");
  await visitor.sees("Producers that have broken it");
  await visitor.open("/console/topic?name=orders");
  await visitor.press("Produce a record");
  await visitor.field("Value").fill(bad);
  await visitor.press("Produce");
  await visitor.sees("value.amount > 0");

  // A second rule of that name must not switch the first one off.
  await visitor.open("/console/rule-editor?topic=orders&expr=true&name=positive");
  await visitor.press("Put it in shadow mode");
  await visitor.sees("There is a rule named positive already");

  await visitor.open("/console/rule?name=positive");
  await visitor.press("Divert to dead letters");
  await visitor.press("Divert to dead letters");
  await visitor.sees("is in mode divert");
  cli("produce orders", bad.repeat(3));
  while (!cli("dead-letters list orders").includes("positive")) await page.waitForTimeout(100);
  await visitor.open("/console/topic?name=orders&tab=dead-letters");
  assert.equal((await visitor.rows("Dead letters", 1))[0][3], "3");
  await visitor.check("dead-letters");
  await visitor.follow("See the records");
  await visitor.rows("Records", 3);
  await visitor.open("/console/rule?name=positive");
  await visitor.follow("Change");
  await expression.fill("value.amount != 0");
  await visitor.press("Save");
  await visitor.sees("It stays in mode divert");
  await visitor.press("Save");
  await visitor.sees("Changed positive.");
  await visitor.open("/console/topic?name=orders&tab=dead-letters");
  await visitor.press("Replay all");
  await visitor.press("Replay");
  await visitor.sees("3 records accepted, 0 diverted again.");

  cli("produce orders --key-separator |", orders(12));
  await visitor.open("/console/rule-editor?topic=orders&kind=view");
  await visitor.field("Show a record only if").fill("value.region == 'eu'");
  await visitor.field("Fields to mask").fill("card");
  await visitor.field("Name of the view").fill("orders-eu");
  assert.match(await page.locator("del").first().textContent(), /"card": "4111/);
  await visitor.check("rule-editor");
  await visitor.press("Create the view");
  assert.ok((await visitor.rows("Records", 39)).every((it) => !it[4].includes("4111")));
  await visitor.follow("Definition");
  await visitor.check("view");
  await checkRecipe(visitor, "view delete orders-eu");
  await visitor.follow("Preview as a user");
  await visitor.field("User").fill("ann");
  await visitor.press("Preview");
  await visitor.sees("39 masked");
  await visitor.follow("Audit log");
  await visitor.sees("as User:ann");
  await visitor.check("audit");
  await visitor.follow("Rules");
  await visitor.rows("Rules", 1);
  await visitor.check("rules");
});
