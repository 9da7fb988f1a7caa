"""Writes and reads each format with Confluent's serializers, in the current folder.

Arguments: BOOTSTRAP WRITERS_REGISTRY READERS_REGISTRY CA_FILE
"""

import importlib
import json
import sys
from pathlib import Path

import grpc_tools
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import (
    Schema,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from grpc_tools import protoc

bootstrap, writers_url, readers_url, authority = sys.argv[1:]

CUSTOMER = 'syntax = "proto3"; package shop; message Customer { string email = 1; }'
ORDER = """
syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
import "customer.proto";
message Orders {
  map<string, int32> counts = 1;
  message Order {
    optional int64 total_amount = 1;
    oneof payer { Customer customer = 2; string voucher = 3; }
    google.protobuf.Timestamp at = 4 [deprecated = true];
  }
}
"""


def registry(url):
    return SchemaRegistryClient(
        {"url": url, "ssl.ca.location": authority, "basic.auth.user.info": "app:secret"}
    )


def round_trip(topic, value, serializer, deserializer):
    """Sends the value with its id in a prefix, and again with its GUID in a header."""
    producer = Producer({"bootstrap.servers": bootstrap})
    for conf in [{}, {"schema.id.serializer": header_schema_id_serializer}]:
        context = SerializationContext(topic, MessageField.VALUE, [])
        payload = serializer(registry(writers_url), conf)(value, context)
        producer.produce(topic, payload, headers=context.headers)
    assert producer.flush(60) == 0
    # The topic has the rule valid-schema, so this also shows that rules see the registry.
    errors = []
    producer.produce(topic, b"\0\0\0\1\0unknown", on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(60) == 0 and errors[0].name() == "INVALID_RECORD", errors
    consumer = Consumer(
        {"bootstrap.servers": bootstrap, "group.id": topic, "enable.auto.commit": False}
    )
    consumer.assign([TopicPartition(topic, 0, 0)])
    for _ in range(2):
        record = consumer.poll(60)
        context = SerializationContext(topic, MessageField.VALUE, record.headers())
        assert deserializer(registry(readers_url))(record.value(), context) == value
    consumer.close()
    print(topic, "ok")


avro = json.dumps(
    {"type": "record", "name": "Order", "fields": [{"name": "amount", "type": "long"}]}
)
round_trip(
    "avro",
    {"amount": 2**50},
    lambda client, conf: AvroSerializer(client, avro, conf=conf),
    AvroDeserializer,
)

closed = json.dumps(
    {"title": "Order", "properties": {"amount": {"type": "integer"}}, "additionalProperties": False}
)
round_trip(
    "json",
    {"amount": 2**50},
    lambda client, conf: JSONSerializer(closed, client, conf=conf),
    lambda client: JSONDeserializer(None, schema_registry_client=client),
)

Path("customer.proto").write_text(CUSTOMER)
Path("order.proto").write_text(ORDER)
well_known = Path(grpc_tools.__file__).parent / "_proto"
assert (
    protoc.main(
        ["protoc", "-I.", f"-I{well_known}", "--python_out=.", "customer.proto", "order.proto"]
    )
    == 0
)
sys.path.insert(0, ".")
Order = importlib.import_module("order_pb2").Orders.Order
round_trip(
    "protobuf",
    Order(total_amount=5, customer={"email": "a@example.com"}),
    lambda client, conf: ProtobufSerializer(Order, client, conf=conf),
    lambda client: ProtobufDeserializer(Order, schema_registry_client=client),
)

# Python registered a descriptor. Java would send the text, and must get the same id.
client = registry(writers_url)
latest = client.get_latest_version("protobuf-value")
as_text = Schema(ORDER, "PROTOBUF", latest.schema.references)
assert client.register_schema("protobuf-value", as_text) == latest.schema_id
assert "message Orders {" in latest.schema.schema_str
