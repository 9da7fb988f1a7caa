package main

import (
	"context"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const fetchLimit = time.Minute

// Returns a step that reads a log of this many records from its start, decodes what it gets, and
// keeps the orders over 100. The step returns how far it got. Each tenth record is such an order.
func consumer(decode decoder, bootstrap, topic string, records int) func(time.Time) int {
	return func(deadline time.Time) int {
		start := map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}}
		client := must(kgo.NewClient(kgo.SeedBrokers(bootstrap), kgo.ConsumePartitions(start)))
		defer client.Close()
		waiting, cancel := context.WithDeadline(context.Background(), deadline.Add(fetchLimit))
		defer cancel()
		passed, kept := 0, 0
		for passed < records && time.Now().Before(deadline) {
			fetches := client.PollFetches(waiting)
			check(fetches.Err())
			fetches.EachRecord(func(record *kgo.Record) {
				passed = int(record.Offset) + 1
				if decode(record.Value).GetAmount() > 100 {
					kept++
				}
			})
		}
		if kept != passed/10 {
			log.Fatalf("%d of %d records were kept", kept, passed)
		}
		return passed
	}
}
