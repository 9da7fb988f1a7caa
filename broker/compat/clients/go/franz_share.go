package main

import (
	"context"
	"slices"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// franz-go has no setting for the mode: it accepts at the next poll whatever was not acknowledged.
func franzShare(running context.Context, work job) {
	isExplicit := work.Config["share.acknowledgement.mode"] == "explicit"
	delete(work.Config, "share.acknowledgement.mode")
	var failed sync.Map
	noteFailures := func(_ *kgo.Client, results kgo.ShareAckResults) {
		for _, result := range results {
			if result.Err != nil {
				failed.Store(result.Partition, true)
			}
		}
	}
	client := franzClient(work, kgo.ShareGroup(work.ShareGroup), kgo.ConsumeTopics(work.Topic), kgo.ShareAckCallback(noteFailures))
	defer client.Close()
	verdicts := map[string]kgo.AckStatus{"reject": kgo.AckReject, "release": kgo.AckRelease}
	for running.Err() == nil {
		fetches, places := client.PollFetches(running), [][2]int64{}
		fetches.EachError(func(_ string, _ int32, err error) {
			if running.Err() == nil {
				emit(line{"error": err.Error()})
			}
		})
		fetches.EachRecord(func(record *kgo.Record) {
			headers := [][2]string{{"deliveries", strconv.Itoa(int(record.DeliveryCount()))}}
			emitRecord(record.Partition, record.Offset, record.Timestamp.UnixMilli(), record.Key, record.Value, headers)
			places = append(places, [2]int64{int64(record.Partition), record.Offset})
			if verdict, isSpecial := verdicts[string(record.Key)]; isSpecial && isExplicit {
				record.Ack(verdict)
			}
		})
		client.MarkAcks(kgo.AckAccept)
		check(client.FlushAcks(context.Background()))
		emit(line{"confirmed": slices.DeleteFunc(places, func(place [2]int64) bool {
			_, hasFailed := failed.Load(int32(place[0]))
			return hasFailed
		})})
		failed.Clear()
	}
}
