// Writes orders in each format with Confluent's serializers, and prints what three topics hold.
//
// Arguments: BOOTSTRAP REGISTRY CARD. Each topic is named go-FORMAT.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// Each client has a cache of its own, so a reader has to ask the registry.
func registry() schemaregistry.Client {
	return must(schemaregistry.NewClient(schemaregistry.NewConfig(os.Args[2])))
}

func main() {
	producer := must(kafka.NewProducer(&kafka.ConfigMap{"bootstrap.servers": os.Args[1]}))
	defer producer.Close()
	config := kafka.ConfigMap{"bootstrap.servers": os.Args[1], "group.id": "go", "enable.auto.commit": false, "fetch.wait.max.ms": 10}
	consumer := must(kafka.NewConsumer(&config))
	defer consumer.Close()
	for _, format := range []format{avroFormat(), jsonFormat(), protobufFormat()} {
		topic := "go-" + format.name
		for _, amount := range []int64{5, -1, 500} {
			write(producer, format, topic, Order{amount, os.Args[3], "a@example.com"})
		}
		show(consumer, format, topic, 2)
		show(consumer, format, topic+"-dead-letters", 1)
		show(consumer, format, "big-"+topic, 1)
	}
}

func write(producer *kafka.Producer, format format, topic string, order Order) {
	// The large order names its schema by a GUID in a header.
	if order.Amount > 100 {
		format.settings.SchemaIDSerializer = serde.HeaderSchemaIDSerializer
	}
	headers, value, err := format.serializer.SerializeWithHeaders(topic, format.wrap(order))
	check(err)
	receipt := make(chan kafka.Event, 1)
	place := kafka.TopicPartition{Topic: &topic}
	check(producer.Produce(&kafka.Message{TopicPartition: place, Value: value, Headers: headers}, receipt))
	check((<-receipt).(*kafka.Message).TopicPartition.Error)
}

func show(consumer *kafka.Consumer, format format, topic string, count int) {
	check(consumer.Assign([]kafka.TopicPartition{{Topic: &topic}}))
	for range count {
		order := format.read(topic, must(consumer.ReadMessage(time.Minute)))
		fmt.Println(string(must(json.Marshal([]any{order.Amount, order.Card, order.Email}))))
	}
}
