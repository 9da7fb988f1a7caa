// Groups, schemas, plugins, access and the overview.

const { writeFileSync } = require("node:fs");
const { assert, cli, orders, test } = require("./harness.js");

const moduleOf = (name) => `${__dirname}/../../../../plugins/host/modules/${name}.wasm`;

test(async (visitor) => {
  const { page } = visitor;
  const names = Array.from({ length: 55 }, (_, at) => ({ name: `shop.region-${at}` }));
  cli("apply -f -", JSON.stringify({ topics: [{ name: "orders", partitions: 2 }, ...names] }));
  cli("produce orders --key-separator |", orders(30));
  cli("view create big-orders --topic orders --where value.amount>100");
  cli("group reset-offsets billing/.. --create --topic orders --to-earliest");

  await visitor.open("/console/topics");
  assert.deepEqual((await visitor.rows("Topics", 50))[1].slice(6), ["big-orders", "billing/.."]);
  await visitor.check("topics");
  await visitor.follow("Next page");
  await visitor.rows("Topics", 8);

  await visitor.follow("Groups");
  assert.equal((await visitor.rows("Groups", 1))[0].at(-1), "30");
  await visitor.check("groups");
  await visitor.follow("billing/..");
  await visitor.rows("Offsets", 2);
  await visitor.check("group");
  await visitor.press("Reset offsets");
  await visitor.field("Move to").selectOption("A shift");
  await visitor.field("Offset or shift").fill("4");
  await visitor.press("Preview");
  await visitor.sees("would skip 8 offsets");
  await visitor.check("reset");
  const lag = () => JSON.parse(cli("group list -o json"))[0].lag;
  assert.equal(lag(), 30);
  await visitor.press("Reset");
  await visitor.sees("Moved 2 offsets.");
  assert.equal(lag(), 22);
  await visitor.settled();
  cli("group reset-offsets billing/.. --topic shop.region-0 --to-earliest");
  await visitor.press("Delete the group billing/..");
  await visitor.sees("It has 3 committed offsets.");
  await visitor.press("Cancel");

  const fields = [
    { name: "id", type: "long" },
    { name: "note", type: "string", default: "" },
  ];
  for (const count of [1, 2]) {
    writeFileSync(
      "payment.avsc",
      JSON.stringify({ type: "record", name: "Payment", fields: fields.slice(0, count) }),
    );
    cli("schema register payments-value payment.avsc");
  }
  await visitor.follow("Schemas");
  await visitor.rows("Subjects", 1);
  await visitor.check("schemas");
  await visitor.follow("payments-value");
  await visitor.sees("Changes from version 1 to 2");
  assert.match((await page.locator("ins").allTextContents()).join(""), /"name": "note"/);
  assert.equal(await page.locator("del").count(), 0);
  await visitor.check("schema");

  await visitor.follow("Plugins");
  await visitor.sees("round-robin");
  await visitor.check("plugins");
  await visitor.press("Deploy a plugin");
  await visitor.field("Name").fill("spread");
  await visitor.field("WebAssembly module").setInputFiles(moduleOf("round-robin"));
  await visitor.press("Deploy");
  await visitor.press("Deploy a version");
  await visitor.field("WebAssembly module").setInputFiles(moduleOf("key-hash"));
  await visitor.press("Deploy");
  await visitor.press("Roll back to version 1");
  await visitor.press("Roll back");
  await visitor.sees("Switch");
  cli("plugin attach spread --topic shop.region-0");
  await visitor.press("Disable spread");
  await visitor.sees("It is used in 1 place.");
  await visitor.press("Disable");
  await visitor.sees("Disabled spread.");
  const { plugin } = JSON.parse(cli("plugin describe spread -o json"));
  assert.deepEqual([plugin.current_version, plugin.disabled], [1, true]);
  cli("produce orders", "<b>no JSON</b>\n");
  cli("consume big-orders --from-beginning --until-end");
  await visitor.open("/console/plugin?name=where");
  await visitor.sees("dropped 1 of 1 records");
  await visitor.check("plugin");

  await visitor.follow("Mirrors");
  const [copied] = await visitor.rows("Mirrors", 1);
  assert.deepEqual([copied[0], copied[1], copied[3], copied[4]], ["old", "copying", "1", "0"]);
  await visitor.check("mirrors");
  await visitor.follow("old");
  assert.deepEqual(await visitor.rows("Topics", 1), [["stock", "copying", "0", ""]]);
  await visitor.check("mirror");

  cli("user set ann", "secret\n");
  cli("acl create --principal User:ann --operation read --topic orders");
  cli("quota set --for-user ann --producer-byte-rate 1048576");
  await visitor.follow("Access");
  assert.equal((await visitor.rows("Users", 1))[0][0], "ann");
  await visitor.follow("Quotas");
  assert.equal((await visitor.rows("Quotas", 1))[0][2], "1 MiB/s");
  await visitor.follow("ACLs");
  assert.deepEqual((await visitor.rows("ACLs", 1))[0], [
    "User:ann",
    "allow",
    "read",
    "topic",
    "orders",
    "*",
  ]);
  await visitor.check("access");

  await visitor.follow("Overview");
  // The disk is that of the machine that runs the test.
  await visitor.sees(/^(The cluster is well|The disk of broker 1 is nearly full)\.$/);
  await page.getByRole("img", { name: /^Consumer lag .* peak of [1-9]/ }).waitFor();
  await page.getByRole("img", { name: /^Produce latency .* peak of (?!0 ms)/ }).waitFor();
  await visitor.check("overview");
});
