package main

import (
	"context"
	"log"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

func saramaClient(work job) sarama.Client {
	if work.TLS != nil || work.SASL != nil || work.TransactionalID != "" || work.ReadCommitted {
		log.Fatal("the sarama driver has no TLS, SASL, transactions or read_committed")
	}
	config := sarama.NewConfig()
	config.ClientID = work.ClientID
	config.Producer.Return.Successes = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Partitioner = func(topic string) sarama.Partitioner {
		return saramaPartitioner{sarama.NewHashPartitioner(topic)}
	}
	check(config.Producer.Compression.UnmarshalText([]byte(work.Compression)))
	if work.Idempotent != nil && *work.Idempotent {
		config.Producer.Idempotent, config.Net.MaxOpenRequests = true, 1
	}
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	// sarama has no textual settings, so the ones that tests need go by Java's names.
	durations := map[string]*time.Duration{
		"session.timeout.ms":    &config.Consumer.Group.Session.Timeout,
		"heartbeat.interval.ms": &config.Consumer.Group.Heartbeat.Interval,
	}
	for name, value := range work.Config {
		if name == "auto.offset.reset" && value == "latest" {
			config.Consumer.Offsets.Initial = sarama.OffsetNewest
			continue
		}
		if durations[name] == nil {
			log.Fatalf("the sarama driver has no setting %s", name)
		}
		*durations[name] = must(time.ParseDuration(value + "ms"))
	}
	return must(sarama.NewClient(strings.Split(work.Bootstrap, ","), config))
}

// Uses a record's own partition if it has one, and sarama's default choice if not.
type saramaPartitioner struct{ sarama.Partitioner }

func (it saramaPartitioner) Partition(message *sarama.ProducerMessage, count int32) (int32, error) {
	if explicit := message.Metadata.(input).Partition; explicit != nil {
		return *explicit, nil
	}
	return it.Partitioner.Partition(message, count)
}

func saramaProduce(work job) {
	producer := must(sarama.NewAsyncProducerFromClient(saramaClient(work)))
	var unanswered sync.WaitGroup
	go func() {
		for {
			select {
			case stored := <-producer.Successes():
				emit(line{"index": stored.Metadata.(input).Index, "partition": stored.Partition, "offset": stored.Offset})
			case failed := <-producer.Errors():
				emit(line{"index": failed.Msg.Metadata.(input).Index, "error": failed.Err.Error()})
			}
			unanswered.Done()
		}
	}()
	for next := range inputs() {
		if next.Do != "" {
			unanswered.Wait()
			continue
		}
		message := &sarama.ProducerMessage{Topic: work.Topic, Metadata: next}
		if next.Key != nil {
			message.Key = sarama.StringEncoder(*next.Key)
		}
		if next.Value != nil {
			message.Value = sarama.StringEncoder(*next.Value)
		}
		if next.Timestamp != nil {
			message.Timestamp = time.UnixMilli(*next.Timestamp)
		}
		for _, header := range next.Headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(header[0]), Value: []byte(header[1])})
		}
		unanswered.Add(1)
		producer.Input() <- message
	}
	unanswered.Wait()
}

func emitMessage(message *sarama.ConsumerMessage) {
	var headers [][2]string
	for _, header := range message.Headers {
		headers = append(headers, [2]string{string(header.Key), string(header.Value)})
	}
	emitRecord(message.Partition, message.Offset, message.Timestamp.UnixMilli(), message.Key, message.Value, headers)
}

func saramaConsume(running context.Context, work job) {
	client := saramaClient(work)
	if len(work.Partitions) == 0 {
		group := must(sarama.NewConsumerGroupFromClient(work.Group, client))
		for running.Err() == nil {
			if err := group.Consume(running, []string{work.Topic}, member(work.Topic)); err != nil {
				log.Print(err)
				time.Sleep(100 * time.Millisecond)
			}
		}
		check(group.Close())
		return
	}
	consumer := must(sarama.NewConsumerFromClient(client))
	for _, partition := range work.Partitions {
		start := client.Config().Consumer.Offsets.Initial
		if work.Offset != nil {
			start = *work.Offset
		} else if work.Time != nil {
			start = must(client.GetOffset(work.Topic, partition, *work.Time))
		}
		go func() {
			for message := range must(consumer.ConsumePartition(work.Topic, partition, start)).Messages() {
				emitMessage(message)
			}
		}()
	}
	<-running.Done()
}

// A group's member, named after the topic that it reads.
type member string

func (topic member) Setup(session sarama.ConsumerGroupSession) error {
	emit(line{"assigned": append([]int32{}, session.Claims()[string(topic)]...)})
	return nil
}

func (member) Cleanup(sarama.ConsumerGroupSession) error {
	emit(line{"assigned": []int32{}})
	return nil
}

func (member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		emitMessage(message)
		session.MarkMessage(message, "")
	}
	return nil
}
