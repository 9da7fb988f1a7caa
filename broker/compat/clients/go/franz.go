package main

import (
	"context"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func franzClient(work job, options ...kgo.Opt) *kgo.Client {
	options = append(options,
		kgo.SeedBrokers(strings.Split(work.Bootstrap, ",")...),
		kgo.ClientID(work.ClientID),
		kgo.AllowAutoTopicCreation(),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
		kgo.MetadataMinAge(250*time.Millisecond),
	)
	if work.TLS != nil {
		options = append(options, kgo.DialTLSConfig(work.tlsConfig()))
	}
	if login := work.SASL; login != nil {
		hashed := scram.Auth{User: login.User, Pass: login.Password}
		options = append(options, kgo.SASL(map[string]sasl.Mechanism{
			"PLAIN":         plain.Auth{User: login.User, Pass: login.Password}.AsMechanism(),
			"SCRAM-SHA-256": hashed.AsSha256Mechanism(),
			"SCRAM-SHA-512": hashed.AsSha512Mechanism(),
			"OAUTHBEARER": oauth.Oauth(func(context.Context) (oauth.Auth, error) {
				return oauth.Auth{Token: login.token()}, nil
			}),
		}[login.Mechanism]))
	}
	for name, value := range work.Config {
		options = append(options, franzOption(name, value))
	}
	return must(kgo.NewClient(options...))
}

// franz-go has no textual settings, so the ones that tests need go by Java's names.
func franzOption(name, value string) kgo.Opt {
	duration := func() time.Duration { return must(time.ParseDuration(value + "ms")) }
	switch name {
	case "session.timeout.ms":
		return kgo.SessionTimeout(duration())
	case "heartbeat.interval.ms":
		return kgo.HeartbeatInterval(duration())
	case "retry.backoff.max.ms":
		return kgo.RetryBackoffFn(func(int) time.Duration { return duration() })
	case "metadata.min.age.ms":
		return kgo.MetadataMinAge(duration())
	case "group.protocol":
		if value == "consumer" {
			return kgo.ServerSideBalancer()
		}
	}
	log.Fatalf("the franz-go driver has no setting %s", name)
	return nil
}

// Uses a record's own partition if it has one, and franz-go's default choice if not.
type explicitOr struct{ kgo.TopicPartitioner }

func (it explicitOr) RequiresConsistency(record *kgo.Record) bool {
	return record.Partition >= 0 || it.TopicPartitioner.RequiresConsistency(record)
}

func (it explicitOr) Partition(record *kgo.Record, count int) int {
	if record.Partition >= 0 {
		return int(record.Partition)
	}
	return it.TopicPartitioner.Partition(record, count)
}

type franzPartitioner struct{}

func (franzPartitioner) ForTopic(topic string) kgo.TopicPartitioner {
	return explicitOr{kgo.StickyKeyPartitioner(nil).ForTopic(topic)}
}

func franzProduce(work job) {
	codec := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[work.Compression]
	options := []kgo.Opt{kgo.ProducerBatchCompression(codec), kgo.RecordPartitioner(franzPartitioner{})}
	if work.Idempotent != nil && !*work.Idempotent {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	if work.TransactionalID != "" {
		options = append(options, kgo.TransactionalID(work.TransactionalID))
	}
	client, background := franzClient(work, options...), context.Background()
	defer client.Close()
	for next := range inputs() {
		switch next.Do {
		case "":
			franzSend(client, work.Topic, next)
		case "begin":
			check(client.BeginTransaction())
		case "flush":
			check(client.Flush(background))
		default:
			check(client.Flush(background))
			check(client.EndTransaction(background, next.Do == "commit"))
		}
	}
	check(client.Flush(background))
}

func franzSend(client *kgo.Client, topic string, next input) {
	record := &kgo.Record{Topic: topic, Partition: -1, Key: bytesOf(next.Key), Value: bytesOf(next.Value)}
	if next.Partition != nil {
		record.Partition = *next.Partition
	}
	if next.Timestamp != nil {
		record.Timestamp = time.UnixMilli(*next.Timestamp)
	}
	for _, header := range next.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: header[0], Value: []byte(header[1])})
	}
	client.Produce(context.Background(), record, func(stored *kgo.Record, err error) {
		if err != nil {
			emit(line{"index": next.Index, "error": err.Error()})
		} else {
			emit(line{"index": next.Index, "partition": stored.Partition, "offset": stored.Offset})
		}
	})
}

func franzPosition(work job) []kgo.Opt {
	start := kgo.NewOffset().AtStart()
	switch {
	case work.Offset != nil:
		start = kgo.NewOffset().At(*work.Offset)
	case work.Time != nil:
		start = kgo.NewOffset().AfterMilli(*work.Time)
	}
	if len(work.Partitions) > 0 {
		starts := map[int32]kgo.Offset{}
		for _, partition := range work.Partitions {
			starts[partition] = start
		}
		return []kgo.Opt{kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{work.Topic: starts})}
	}
	owned := map[int32]bool{}
	announce := func(gained bool) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, client *kgo.Client, changed map[string][]int32) {
			for _, partition := range changed[work.Topic] {
				owned[partition] = gained
			}
			maps.DeleteFunc(owned, func(_ int32, isOwned bool) bool { return !isOwned })
			emit(line{"assigned": slices.AppendSeq([]int32{}, maps.Keys(owned))})
			if !gained {
				// This callback replaces the default one, which commits.
				if err := client.CommitMarkedOffsets(context.Background()); err != nil {
					log.Print(err)
				}
			}
		}
	}
	return []kgo.Opt{
		kgo.ConsumerGroup(work.Group), kgo.ConsumeTopics(work.Topic), kgo.ConsumeResetOffset(start),
		kgo.AutoCommitMarks(), kgo.OnPartitionsAssigned(announce(true)),
		kgo.OnPartitionsRevoked(announce(false)), kgo.OnPartitionsLost(announce(false)),
	}
}

func franzConsume(running context.Context, work job) {
	options := franzPosition(work)
	if work.ReadCommitted {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	client := franzClient(work, options...)
	defer client.Close()
	for running.Err() == nil {
		fetches := client.PollFetches(running)
		fetches.EachError(func(_ string, _ int32, err error) {
			if running.Err() == nil {
				emit(line{"error": err.Error()})
			}
		})
		fetches.EachRecord(func(record *kgo.Record) {
			var headers [][2]string
			for _, header := range record.Headers {
				headers = append(headers, [2]string{header.Key, string(header.Value)})
			}
			emitRecord(record.Partition, record.Offset, record.Timestamp.UnixMilli(), record.Key, record.Value, headers)
			client.MarkCommitRecords(record)
		})
	}
}
