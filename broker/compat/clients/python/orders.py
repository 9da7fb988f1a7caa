"""Writes orders with Confluent's serializer for one format, and prints what three topics hold.

Arguments: BOOTSTRAP REGISTRY FORMAT CARD. The topic is named after the format.
"""

import importlib
import json
import sys
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from grpc_tools import protoc

bootstrap, url, topic, card = sys.argv[1:]
registry = SchemaRegistryClient({"url": url})
context = SerializationContext(topic, MessageField.VALUE, [])
FIELDS = ["amount", "card", "email"]


def avro():
    fields = [{"name": name, "type": "long" if name == "amount" else "string"} for name in FIELDS]
    schema = json.dumps({"type": "record", "name": "Order", "fields": fields})
    return AvroSerializer(registry, schema), AvroDeserializer(registry)


def json_schema():
    fields = {name: {"type": "integer" if name == "amount" else "string"} for name in FIELDS}
    schema = json.dumps({"title": "Order", "properties": fields, "required": FIELDS})
    return JSONSerializer(schema, registry), JSONDeserializer(None, schema_registry_client=registry)


def protobuf():
    Path("paid.proto").write_text(
        'syntax = "proto3"; message Order { int64 amount = 1; string card = 2; string email = 3; }'
    )
    assert protoc.main(["protoc", "-I.", "--python_out=.", "paid.proto"]) == 0
    sys.path.insert(0, ".")
    order = importlib.import_module("paid_pb2").Order
    write, read = ProtobufSerializer(order, registry), ProtobufDeserializer(order)

    def read_fields(payload, context):
        message = read(payload, context)
        return {name: getattr(message, name) for name in FIELDS}

    return lambda fields, context: write(order(**fields), context), read_fields


serialize, deserialize = {"avro": avro, "json": json_schema, "protobuf": protobuf}[topic]()
producer, errors = Producer({"bootstrap.servers": bootstrap}), []
for amount in [5, -1, 500]:
    payload = serialize({"amount": amount, "card": card, "email": "a@example.com"}, context)
    producer.produce(topic, payload, on_delivery=lambda error, _: errors.append(error))
assert producer.flush(60) == 0 and not any(errors), errors

consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": "g", "enable.auto.commit": False})
for name, count in [(topic, 2), (f"{topic}-dead-letters", 1), (f"big-{topic}", 1)]:
    consumer.assign([TopicPartition(name, 0, 0)])
    for _ in range(count):
        fields = deserialize(consumer.poll(60).value(), context)
        print(json.dumps([fields[name] for name in FIELDS]))
consumer.close()
