package main

import (
	"encoding/binary"
	"encoding/json"

	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/avrov2"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/jsonschema"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/protobuf"
	"github.com/hamba/avro/v2"
	"google.golang.org/protobuf/proto"
)

// The zero byte and the schema's id. In Protobuf, one more zero names the first message.
const prefixBytes = 5

// Avro and JSON are decoded into structs, which is faster than into maps.
type plainOrder struct {
	ID       string        `avro:"id" json:"id"`
	Customer plainCustomer `avro:"customer" json:"customer"`
	Status   string        `avro:"status" json:"status"`
	Currency string        `avro:"currency" json:"currency"`
	Amount   int64         `avro:"amount" json:"amount"`
	Placed   int64         `avro:"placed" json:"placed"`
	Items    []plainItem   `avro:"items" json:"items"`
	Note     string        `avro:"note" json:"note"`
}

type plainCustomer struct {
	ID    int64  `avro:"id" json:"id"`
	Email string `avro:"email" json:"email"`
}

type plainItem struct {
	Sku   string `avro:"sku" json:"sku"`
	Title string `avro:"title" json:"title"`
	Count int32  `avro:"count" json:"count"`
	Price int64  `avro:"price" json:"price"`
}

func (it *plainOrder) GetAmount() int64 { return it.Amount }

type anyOrder interface{ GetAmount() int64 }

type decoder func(value []byte) anyOrder

// The format's own library, with nothing around it.
func bareDecoder(format string, registry schemaregistry.Client) decoder {
	switch format {
	case "protobuf":
		return func(value []byte) anyOrder {
			order := new(Order)
			check(proto.Unmarshal(value[prefixBytes+1:], order))
			return order
		}
	case "json":
		return func(value []byte) anyOrder {
			order := new(plainOrder)
			check(json.Unmarshal(value[prefixBytes:], order))
			return order
		}
	}
	var schema avro.Schema
	return func(value []byte) anyOrder {
		if schema == nil {
			id := int(binary.BigEndian.Uint32(value[1:]))
			schema = avro.MustParse(must(registry.GetBySubjectAndID("", id)).Schema)
		}
		order := new(plainOrder)
		check(avro.Unmarshal(schema, value[prefixBytes:], order))
		return order
	}
}

// Confluent's deserializer, with its default settings.
func confluentDecoder(format string, registry schemaregistry.Client, topic string) decoder {
	var deserializer interface {
		DeserializeInto(topic string, value []byte, into any) error
	}
	blank := func() anyOrder { return new(plainOrder) }
	switch format {
	case "protobuf":
		deserializer = must(protobuf.NewDeserializer(registry, serde.ValueSerde, protobuf.NewDeserializerConfig()))
		blank = func() anyOrder { return new(Order) }
	case "json":
		deserializer = must(jsonschema.NewDeserializer(registry, serde.ValueSerde, jsonschema.NewDeserializerConfig()))
	default:
		deserializer = must(avrov2.NewDeserializer(registry, serde.ValueSerde, avrov2.NewDeserializerConfig()))
	}
	return func(value []byte) anyOrder {
		order := blank()
		check(deserializer.DeserializeInto(topic, value, order))
		return order
	}
}
