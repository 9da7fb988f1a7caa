// From an empty cluster to a topic, and its records.

const { readFileSync, writeFileSync } = require("node:fs");
const { assert, cli, orders, test } = require("./harness.js");

const MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>';
const LARGE = "9007199254740993";

async function download(visitor, name) {
  const [file] = await Promise.all([visitor.page.waitForEvent("download"), visitor.press(name)]);
  return readFileSync(await file.path(), "utf8");
}

async function search(visitor, fields, count) {
  await visitor.open("/console/topic?name=orders");
  for (const [label, text] of Object.entries(fields)) await visitor.field(label).fill(text);
  await visitor.press("Search");
  await visitor.sees("That is all.");
  return visitor.rows("Records", count);
}

test(async (visitor) => {
  const { page } = visitor;
  await visitor.open("/");
  await visitor.sees("Begin with a topic");
  await visitor.check("empty-cluster");

  // By keyboard alone.
  while ((await page.evaluate(() => document.activeElement.textContent)) !== "Create a topic")
    await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.keyboard.type("orders");
  await page.keyboard.press("Tab");
  await page.keyboard.type("3");
  await visitor.check("create-topic");
  await page.keyboard.press("Enter");
  await visitor.sees("There are no records here yet.");

  cli("produce orders --key-separator | --header source=web", orders(120));
  await page.reload();
  await visitor.rows("Records", 50);
  await visitor.press("Read more");
  await visitor.rows("Records", 100);
  await visitor.press("Read more");
  assert.equal(new Set((await visitor.rows("Records", 120)).map((it) => it[3])).size, 120);

  assert.equal((await search(visitor, { Key: "order-11" }, 1))[0][3], "order-11");
  await search(visitor, { Text: "1111-101", Header: "source=web" }, 10);
  await search(visitor, { "CEL expression": "value.amount < 0" }, 12);
  await page.locator("td summary").first().click();
  await visitor.check("records");
  await page.goBack();
  await visitor.rows("Records", 50);
  await visitor.open("/console/topic?name=orders&expression=value.amount+<+*");
  assert.equal(await page.locator("mark").textContent(), "*");
  await visitor.open("/console/topic?name=orders&from=offset&at=5&partition=1");
  assert.equal(await page.locator("tbody td").nth(2).textContent(), "5");

  await visitor.open("/console/topic?name=orders&from=live");
  await visitor.sees("Waiting for records");
  cli("produce orders", "fresh\n");
  assert.equal((await visitor.rows("Records", 1))[0][4], "fresh");
  await visitor.press("Stop");
  await visitor.sees("Follow again");

  // Markup, a formula and a long value stay as they were written.
  cli("topic create odd");
  const long = "x".repeat(40_000);
  cli("produce odd --key-separator |", `=1+1|${MARKUP}\nlong|${long}\na\u202eb|{"id":${LARGE}}\n`);
  await visitor.open("/console/topic?name=odd&from=oldest");
  const odd = await visitor.rows("Records", 3);
  assert.deepEqual([odd[0][4], odd[2][3]], [MARKUP, "a\\u202eb"]);
  await page.locator("td summary").last().click();
  await visitor.sees(`"id": ${LARGE}`);
  assert.equal(await page.locator("main img, main script").count(), 0);
  assert.match(await download(visitor, "Download CSV"), /,"'=1\+1","<img src=x onerror=""/);
  const lines = (text) =>
    text
      .trim()
      .split("\n")
      .map((it) => JSON.parse(it));
  assert.deepEqual(
    lines(await download(visitor, "Download JSON")),
    lines(cli("consume odd --from-beginning --until-end -o json")),
  );

  writeFileSync(
    "payment.avsc",
    '{"type":"record","name":"Payment","fields":[{"name":"id","type":"long"}]}',
  );
  cli("topic create payments");
  cli("schema register payments-value payment.avsc");
  await visitor.open("/console/topic?name=payments");
  await visitor.press("Produce a record");
  await visitor.field("Value").fill('{"id": "no number"}');
  await page.getByLabel("Encode this JSON").check();
  await visitor.press("Produce");
  await visitor.sees("does not fit payments-value");
  await visitor.check("produce");
  await visitor.field("Value").fill(`{"id": ${LARGE}}`);
  await visitor.press("Produce");
  assert.equal((await visitor.rows("Records", 1))[0][4], `{"id":${LARGE}}`);

  await visitor.follow("Partitions");
  await visitor.press("Add partitions");
  await visitor.press("Add");
  await visitor.rows("Partitions", 2);
  await visitor.check("partitions");
  await visitor.follow("Configs");
  await visitor.press("Change retention.ms");
  await visitor.field("Value").fill(LARGE);
  await visitor.press("Save");
  await visitor.sees("this topic");
  assert.match(cli("topic describe payments"), new RegExp(`retention.ms=${LARGE}`));
  await visitor.check("configs");

  // A dialog counts what is at stake now, and not when its page was opened.
  cli("produce payments", "later\n");
  await visitor.press("Delete the topic payments");
  await visitor.sees("It holds 2 records");
  await visitor.press("Delete");
  await visitor.sees("That is not the name.");
  await visitor.field("Type payments to confirm").fill("payments");
  await visitor.press("Delete");
  await visitor.rows("Topics", 2);
  await visitor.field("Find a topic").fill("ORD");
  assert.deepEqual((await visitor.rows("Topics", 1))[0].slice(0, 3), ["orders", "3", "121"]);
  await visitor.open("/console/topic?name=payments");
  await visitor.sees('there is no topic "payments"');
  await visitor.check("error");
});
