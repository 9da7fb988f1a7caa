// Writes orders in each format with Confluent's serializers, and prints what three topics hold.
//
// Arguments: BOOTSTRAP REGISTRY CARD. Each topic is named node-FORMAT.

const { create, createFileRegistry } = require("@bufbuild/protobuf");
const { FieldDescriptorProto_Type, FileDescriptorProtoSchema } = require("@bufbuild/protobuf/wkt");
const confluent = require("@confluentinc/schemaregistry");
const { Kafka, logLevel, Partitioners } = require("kafkajs");

const [bootstrap, url, card] = process.argv.slice(2);
const kafka = new Kafka({ brokers: [bootstrap], logLevel: logLevel.NOTHING });
const { VALUE } = confluent.SerdeType;
const registry = () => new confluent.SchemaRegistryClient({ baseURLs: [url] });

const field = (name, number, type) => ({ name, number, type: FieldDescriptorProto_Type[type] });
const fields = [
  field("amount", 1, "INT64"),
  field("card", 2, "STRING"),
  field("email", 3, "STRING"),
];
const file = {
  name: "paid.proto",
  syntax: "proto3",
  messageType: [{ name: "Order", field: fields }],
};
const Order = createFileRegistry(create(FileDescriptorProtoSchema, file), () => {}).getMessage(
  "Order",
);

const formats = {
  avro: [confluent.AvroSerializer, confluent.AvroDeserializer],
  json: [confluent.JsonSerializer, confluent.JsonDeserializer],
  protobuf: [confluent.ProtobufSerializer, confluent.ProtobufDeserializer],
};

async function serialize(format, topic, amount) {
  // The large order names its schema by a GUID in a header.
  const schemaIdSerializer = amount > 100 ? confluent.HeaderSchemaIdSerializer : undefined;
  const config = { autoRegisterSchemas: true, schemaIdSerializer };
  const serializer = new formats[format][0](registry(), VALUE, config);
  let order = { amount, card, email: "a@example.com" };
  if (format === "protobuf") {
    serializer.registry.add(Order);
    order = create(Order, { ...order, amount: BigInt(amount) });
  }
  const headers = {};
  return { value: await serializer.serialize(topic, order, headers), headers };
}

// Returns the messages of each topic, once there are this many in all.
async function read(topics, count) {
  const consumer = kafka.consumer({ groupId: "node", maxWaitTimeInMs: 100 });
  const found = Object.fromEntries(topics.map((topic) => [topic, []]));
  await consumer.subscribe({ topics, fromBeginning: true });
  await new Promise((resolve) => {
    const eachMessage = async ({ topic, message }) => {
      found[topic].push(message);
      if (Object.values(found).flat().length === count) resolve();
    };
    consumer.run({ autoCommit: false, eachMessage });
  });
  await consumer.disconnect();
  return found;
}

async function main() {
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  for (const format of Object.keys(formats)) {
    const [topic, messages] = [`node-${format}`, []];
    for (const amount of [5, -1, 500]) messages.push(await serialize(format, topic, amount));
    await producer.send({ topic, messages });
  }
  await producer.disconnect();

  const names = (format) => [`node-${format}`, `node-${format}-dead-letters`, `big-node-${format}`];
  const found = await read(Object.keys(formats).flatMap(names), 12);
  for (const [format, [, Deserializer]] of Object.entries(formats)) {
    const deserializer = new Deserializer(registry(), VALUE, {});
    for (const topic of names(format)) {
      for (const { value, headers } of found[topic]) {
        const order = await deserializer.deserialize(topic, value, headers);
        console.log(JSON.stringify([Number(order.amount), order.card ?? "", order.email ?? ""]));
      }
    }
  }
}

main();
