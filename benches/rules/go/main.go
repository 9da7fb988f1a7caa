// What a Go program pays to do a rule's work for itself. It prints how many records it got through,
// and the seconds that they took.
//
//	rules cel FORMAT REGISTRY MILLISECONDS EXPRESSION FILE
//	rules consume FORMAT REGISTRY MILLISECONDS DECODER BOOTSTRAP TOPIC RECORDS
package main

//go:generate protoc -I.. --go_out=. --go_opt=paths=source_relative,Morder.proto=./;main order.proto

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry"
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

func main() {
	task, format, rest := os.Args[1], os.Args[2], os.Args[5:]
	registry := must(schemaregistry.NewClient(schemaregistry.NewConfig(os.Args[3])))
	length := time.Duration(must(strconv.Atoi(os.Args[4]))) * time.Millisecond
	var step func(deadline time.Time) int
	switch {
	case task == "cel":
		step = evaluator(format, bareDecoder(format, registry), rest[0], rest[1])
	case rest[0] == "confluent":
		step = consumer(confluentDecoder(format, registry, rest[2]), rest[1], rest[2], must(strconv.Atoi(rest[3])))
	default:
		step = consumer(bareDecoder(format, registry), rest[1], rest[2], must(strconv.Atoi(rest[3])))
	}
	started, records := time.Now(), 0
	for time.Since(started) < length {
		records += step(started.Add(length))
	}
	fmt.Println(records, time.Since(started).Seconds())
}
