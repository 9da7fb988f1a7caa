package main

import (
	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/avrov2"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/jsonschema"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/protobuf"
	"github.com/jhump/protoreflect/desc/protoparse"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
)

// The Avro and JSON serializers derive their schemas from this type.
type Order struct {
	Amount int64  `avro:"amount" json:"amount"`
	Card   string `avro:"card" json:"card"`
	Email  string `avro:"email" json:"email"`
}

const orderProto = `
syntax = "proto3";
import "google/protobuf/timestamp.proto";
message Order { int64 amount = 1; string card = 2; string email = 3; google.protobuf.Timestamp at = 4; }`

type format struct {
	name       string
	serializer serde.Serializer
	settings   *serde.BaseSerializer
	wrap       func(Order) any
	read       func(topic string, message *kafka.Message) Order
}

func plainFormat(name string, serializer serde.Serializer, settings *serde.BaseSerializer, reader serde.Deserializer) format {
	read := func(topic string, message *kafka.Message) (order Order) {
		check(reader.DeserializeWithHeadersInto(topic, message.Headers, message.Value, &order))
		return order
	}
	return format{name, serializer, settings, func(order Order) any { return &order }, read}
}

func avroFormat() format {
	writer := must(avrov2.NewSerializer(registry(), serde.ValueSerde, avrov2.NewSerializerConfig()))
	reader := must(avrov2.NewDeserializer(registry(), serde.ValueSerde, avrov2.NewDeserializerConfig()))
	return plainFormat("avro", writer, &writer.BaseSerializer, reader)
}

func jsonFormat() format {
	writer := must(jsonschema.NewSerializer(registry(), serde.ValueSerde, jsonschema.NewSerializerConfig()))
	// The reader then shows that a masked record is still valid under its schema.
	config := jsonschema.NewDeserializerConfig()
	config.EnableValidation = true
	reader := must(jsonschema.NewDeserializer(registry(), serde.ValueSerde, config))
	return plainFormat("json", writer, &writer.BaseSerializer, reader)
}

func protobufFormat() format {
	parser := protoparse.Parser{Accessor: protoparse.FileContentsFromMap(map[string]string{"paid.proto": orderProto})}
	file := must(parser.ParseFiles("paid.proto"))[0].UnwrapFile()
	// Generated code would do this.
	check(protoregistry.GlobalFiles.RegisterFile(file))
	kind := file.Messages().Get(0)
	amount, card, email := kind.Fields().Get(0), kind.Fields().Get(1), kind.Fields().Get(2)
	writer := must(protobuf.NewSerializer(registry(), serde.ValueSerde, protobuf.NewSerializerConfig()))
	reader := must(protobuf.NewDeserializer(registry(), serde.ValueSerde, protobuf.NewDeserializerConfig()))
	wrap := func(order Order) any {
		it := dynamicpb.NewMessage(kind)
		it.Set(amount, protoreflect.ValueOf(order.Amount))
		it.Set(card, protoreflect.ValueOf(order.Card))
		it.Set(email, protoreflect.ValueOf(order.Email))
		return it
	}
	read := func(topic string, message *kafka.Message) Order {
		it := dynamicpb.NewMessage(kind)
		check(reader.DeserializeWithHeadersInto(topic, message.Headers, message.Value, it))
		return Order{it.Get(amount).Int(), it.Get(card).String(), it.Get(email).String()}
	}
	return format{"protobuf", writer, &writer.BaseSerializer, wrap, read}
}
