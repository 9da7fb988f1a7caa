// Drives kafkajs. The protocol is described in the harness's driver module.

const readline = require("node:readline");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const MAX_RECORDS_PER_SEND = 500;

const job = JSON.parse(process.argv[2]);
const topic = job.topic;
const emit = (line) => console.log(JSON.stringify(line));

if (job.tls || job.sasl || job.transactional_id) {
  throw new Error("the kafkajs driver has no TLS, SASL or transactions");
}

const kafka = new Kafka({
  clientId: job.client_id,
  brokers: job.bootstrap.split(","),
  retry: { retries: 20, maxRetryTime: 1000 },
  logLevel: logLevel.WARN,
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});

async function produce() {
  // kafkajs reports no partition per record, so its default partitioner's choice is noted here.
  const choose = Partitioners.DefaultPartitioner();
  const createPartitioner = () => (input) => {
    input.message.partition ??= choose(input);
    return input.message.partition;
  };
  const producer = kafka.producer({
    createPartitioner,
    idempotent: job.idempotent ?? false,
    ...job.config,
  });
  await producer.connect();
  const compression = job.compression === "gzip" ? CompressionTypes.GZIP : CompressionTypes.None;

  let pending = [];
  const flush = async () => {
    const messages = pending;
    pending = [];
    if (messages.length === 0) return;
    try {
      const replies = await producer.send({ topic, messages, compression });
      const next = new Map(replies.map((it) => [it.partition, Number(it.baseOffset)]));
      for (const { index, partition } of messages) {
        const offset = next.get(partition);
        emit({ index, partition, offset });
        // This counts up from any offset, as an application would.
        next.set(partition, offset + 1);
      }
    } catch (error) {
      for (const { index } of messages) emit({ index, error: `${error.type}: ${error.message}` });
    }
  };
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const input = JSON.parse(line);
    if (!input.do) {
      const headers = Object.fromEntries(input.headers);
      pending.push({ ...input, headers, timestamp: input.timestamp?.toString() });
    }
    if (input.do || pending.length === MAX_RECORDS_PER_SEND) await flush();
  }
  await flush();
  await producer.disconnect();
}

async function starts() {
  if (job.time === null) {
    return job.offset === null
      ? []
      : job.partitions.map((partition) => ({ partition, offset: `${job.offset}` }));
  }
  const admin = kafka.admin();
  const found = await admin.fetchTopicOffsetsByTimestamp(topic, job.time);
  await admin.disconnect();
  return found;
}

// kafkajs cannot be assigned partitions, so it reads all of them in a group of its own.
async function consume() {
  const groupId = job.group ?? `alone-${process.pid}`;
  const { fromBeginning = true, ...config } = job.config;
  const consumer = kafka.consumer({
    groupId,
    maxWaitTimeInMs: 200,
    readUncommitted: !job.read_committed,
    ...config,
  });
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) =>
    emit({ assigned: payload.memberAssignment[topic] ?? [] }),
  );
  consumer.on(
    consumer.events.CRASH,
    ({ payload }) => payload.restart || emit({ error: `${payload.error}` }),
  );
  await consumer.subscribe({ topic, fromBeginning });
  const eachMessage = async ({ partition, message }) => {
    if (job.partitions.length > 0 && !job.partitions.includes(partition)) return;
    emit({
      partition,
      offset: Number(message.offset),
      timestamp: Number(message.timestamp),
      key: message.key?.toString(),
      value: message.value?.toString(),
      headers: Object.entries(message.headers).map(([name, value]) => [name, `${value}`]),
    });
  };
  const positions = await starts();
  const running = consumer.run({ eachMessage });
  for (const start of positions) consumer.seek({ topic, ...start });
  await running;
  await new Promise((resolve) => process.stdin.resume().on("end", resolve));
  await consumer.disconnect();
}

(job.produce ? produce : consume)();
