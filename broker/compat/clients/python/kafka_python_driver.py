"""Drives kafka-python, 3.0 or 2.0."""

import sys
from functools import partial
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition
from protocol import JOB, emit, encoded, inputs, until_input_ends


def stored(index: int, place: Any) -> None:
    emit(index=index, partition=place.partition, offset=place.offset)


def failed(index: int, error: Exception) -> None:
    emit(index=index, error=repr(error))


def produce() -> None:
    producer = KafkaProducer(**JOB["config"])
    for line in inputs():
        if line.get("do") == "flush":
            producer.flush()
            continue
        sending = producer.send(
            JOB["topic"],
            key=encoded(line["key"]),
            value=encoded(line["value"]),
            headers=[(name, encoded(value)) for name, value in line["headers"]],
            partition=line["partition"],
            timestamp_ms=line["timestamp"],
        )
        sending.add_callback(partial(stored, line["index"]))
        sending.add_errback(partial(failed, line["index"]))
    producer.flush()
    producer.close()


class Announcer(ConsumerRebalanceListener):
    def on_partitions_assigned(self, assigned: Any) -> None:
        emit(assigned=sorted(it.partition for it in assigned))

    def on_partitions_revoked(self, revoked: Any) -> None:
        emit(assigned=[])


def position(consumer: KafkaConsumer) -> None:
    partitions = [TopicPartition(JOB["topic"], index) for index in JOB["partitions"]]
    if not partitions:
        consumer.subscribe([JOB["topic"]], listener=Announcer())
        # A leader that assigns before it knows the topic joins a second time. If a poll times out
        # during that join, the library drops the assignment and never sends another heartbeat.
        consumer.topics()
        return
    consumer.assign(partitions)
    for partition in partitions:
        if JOB["offset"] is not None:
            consumer.seek(partition, JOB["offset"])
        elif JOB["time"] is not None:
            found = consumer.offsets_for_times({partition: JOB["time"]})
            consumer.seek(partition, found[partition].offset)


def consume() -> None:
    consumer = KafkaConsumer(**JOB["config"])
    position(consumer)
    running = until_input_ends()
    fields = ("partition", "offset", "timestamp", "key", "value", "headers")
    while running.is_alive():
        for records in consumer.poll(timeout_ms=200).values():
            for record in records:
                emit(**{name: getattr(record, name) for name in fields})
    consumer.close()


if __name__ == "__main__":
    if JOB["tls"] or JOB["sasl"] or JOB["transactional_id"]:
        sys.exit("the kafka-python driver has no TLS, SASL or transactions")
    (produce if JOB["produce"] else consume)()
