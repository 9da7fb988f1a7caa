package main

import (
	"context"
	"errors"
	"log"
	"strings"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
)

func checkKafkaGoJob(work job) {
	isIdempotent := work.Idempotent != nil && *work.Idempotent
	if work.TLS != nil || work.SASL != nil || work.TransactionalID != "" || isIdempotent || len(work.Config) > 0 {
		log.Fatal("the kafka-go driver has no TLS, SASL, transactions, idempotence or settings")
	}
}

func kafkaGoProduce(work job) {
	checkKafkaGoJob(work)
	var unanswered sync.WaitGroup
	var byKey kafka.Hash
	writer := &kafka.Writer{
		Addr:                   kafka.TCP(strings.Split(work.Bootstrap, ",")...),
		Topic:                  work.Topic,
		Transport:              &kafka.Transport{ClientID: work.ClientID},
		AllowAutoTopicCreation: true,
		RequiredAcks:           kafka.RequireAll,
		BatchTimeout:           20 * time.Millisecond,
		Async:                  true,
		Balancer: kafka.BalancerFunc(func(message kafka.Message, partitions ...int) int {
			if explicit := message.WriterData.(input).Partition; explicit != nil {
				return int(*explicit)
			}
			return byKey.Balance(message, partitions...)
		}),
		Completion: func(messages []kafka.Message, err error) {
			for _, message := range messages {
				index := message.WriterData.(input).Index
				if err != nil {
					emit(line{"index": index, "error": err.Error()})
				} else {
					emit(line{"index": index, "partition": message.Partition, "offset": message.Offset})
				}
				unanswered.Done()
			}
		},
	}
	check(writer.Compression.UnmarshalText([]byte(work.Compression)))
	for next := range inputs() {
		if next.Do != "" {
			unanswered.Wait()
			continue
		}
		message := kafka.Message{Key: bytesOf(next.Key), Value: bytesOf(next.Value), WriterData: next}
		if next.Timestamp != nil {
			message.Time = time.UnixMilli(*next.Timestamp)
		}
		for _, header := range next.Headers {
			message.Headers = append(message.Headers, kafka.Header{Key: header[0], Value: []byte(header[1])})
		}
		unanswered.Add(1)
		if err := writer.WriteMessages(context.Background(), message); err != nil {
			writer.Completion([]kafka.Message{message}, err)
		}
	}
	check(writer.Close())
}

// kafka-go does not tell a group's member what it was assigned, so this reports only records.
func kafkaGoConsume(running context.Context, work job) {
	checkKafkaGoJob(work)
	config := kafka.ReaderConfig{
		Brokers: strings.Split(work.Bootstrap, ","),
		Topic:   work.Topic,
		Dialer:  &kafka.Dialer{ClientID: work.ClientID, Timeout: 10 * time.Second},
		// Closing waits for the fetch that is under way.
		MaxWait: 500 * time.Millisecond,
	}
	if work.ReadCommitted {
		config.IsolationLevel = kafka.ReadCommitted
	}
	if len(work.Partitions) == 0 {
		config.GroupID = work.Group
		kafkaGoRead(running, kafka.NewReader(config))
		return
	}
	for _, partition := range work.Partitions {
		config.Partition = int(partition)
		reader := kafka.NewReader(config)
		if work.Offset != nil {
			check(reader.SetOffset(*work.Offset))
		} else if work.Time != nil {
			check(reader.SetOffsetAt(running, time.UnixMilli(*work.Time)))
		}
		go kafkaGoRead(running, reader)
	}
	<-running.Done()
}

func kafkaGoRead(running context.Context, reader *kafka.Reader) {
	for running.Err() == nil {
		message, err := reader.ReadMessage(running)
		var refusal kafka.Error
		switch {
		case err == nil:
			var headers [][2]string
			for _, header := range message.Headers {
				headers = append(headers, [2]string{header.Key, string(header.Value)})
			}
			emitRecord(int32(message.Partition), message.Offset, message.Time.UnixMilli(), message.Key, message.Value, headers)
		case running.Err() != nil, errors.As(err, &refusal) && refusal.Temporary():
			log.Print(err)
		default:
			emit(line{"error": err.Error()})
		}
	}
	check(reader.Close())
}
