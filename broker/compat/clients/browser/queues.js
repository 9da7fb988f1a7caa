// A queue on a view. It is done with offsets 1 to 4 of 5, and the last one is a dead letter.

const { assert, test } = require("./harness.js");

test(async (visitor) => {
  await visitor.open("/console/topic?name=orders&tab=partitions");
  await visitor.rows("Partitions", 100);
  await visitor.sees("101 in all");
  await visitor.follow("Next page");
  const [last] = await visitor.rows("Partitions", 1);
  assert.deepEqual([last[0], last[6]], ["100", "0"]);

  await visitor.open("/console/topic?name=jobs&tab=groups");
  await visitor.follow("workers");
  const [offsets] = await visitor.rows("Offsets", 1);
  assert.deepEqual(offsets.slice(0, 5), ["jobs", "0", "0", "5", "1"]);
  assert.match(offsets[5], /^\d+ s ago$/);
  await visitor.check("queue");
  await visitor.press("Reset offsets");
  await visitor.press("Preview");
  await visitor.sees("The backlog would go from 1 to 5 records.");

  await visitor.open("/console/topic?name=jobs&tab=dead-letters");
  await visitor.press("Replay to workers");
  await visitor.sees("Nothing is written to jobs.");
  await visitor.press("Replay");
  await visitor.sees("1 record accepted");
  await visitor.open("/console/group?name=workers");
  assert.equal((await visitor.rows("Offsets", 1))[0][4], "2");
});
