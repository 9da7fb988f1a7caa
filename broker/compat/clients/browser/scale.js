// A queue's backlog, tiered storage and balancing.

const { assert, cli, test } = require("./harness.js");

test(async (visitor) => {
  await visitor.open("/console/group?name=workers");
  const [queue] = await visitor.rows("Offsets", 1);
  assert.deepEqual(queue.slice(2, 5), ["1", "25", "24"]);
  assert.match(queue[5], /^3,6\d\d s ago$/);
  await visitor.check("queue");

  await visitor.open("/console/topic?name=t&tab=partitions");
  assert.equal((await visitor.rows("Partitions", 1))[0].at(-2), "20");
  await visitor.follow("Remote storage");
  await visitor.rows("Remote topics", 1);
  await visitor.check("remote");
  await visitor.press("Restore t");
  await visitor.field("As the topic").fill("copy");
  await visitor.press("Restore");
  await visitor.sees("Restored copy.");
  assert.equal(JSON.parse(cli("topic describe copy -o json")).partitions[0].end_offset, 20);

  cli("cluster alter --config replica.move.bytes.per.second=1000");
  await visitor.follow("Balance");
  await visitor.sees("→");
  await visitor.check("balance");
  await visitor.press("Balance");
  await visitor.press("Begin");
  await visitor.press("Stop the moves");
  await visitor.press("Stop");
  await visitor.sees("No replica is moving.");
});
