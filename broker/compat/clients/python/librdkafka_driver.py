"""Drives librdkafka, through confluent-kafka."""

import threading
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from protocol import JOB, emit, inputs, until_input_ends


def report(index: int, error: Any, stored: Any) -> None:
    if error:
        emit(index=index, error=f"{error.name()}: {error.str()}")
    else:
        offset = stored.offset()
        emit(index=index, partition=stored.partition(), offset=-1 if offset is None else offset)


def send(producer: Producer, record: dict[str, Any]) -> None:
    fields = ("key", "value", "partition", "timestamp")
    given = {name: record[name] for name in fields if record[name] is not None}
    done = partial(report, record["index"])
    headers = [tuple(header) for header in record["headers"]]
    try:
        producer.produce(JOB["topic"], headers=headers, on_delivery=done, **given)
    except BufferError:
        producer.flush()
        send(producer, record)
    except KafkaException as error:
        done(error.args[0], None)


def produce() -> None:
    producer = Producer(JOB["config"])
    if "transactional.id" in JOB["config"]:
        producer.init_transactions()
    actions = {
        "flush": producer.flush,
        "begin": producer.begin_transaction,
        "commit": producer.commit_transaction,
        "abort": producer.abort_transaction,
    }
    finished = threading.Event()

    def deliver_reports() -> None:
        while not finished.is_set():
            producer.poll(0.05)

    reporter = threading.Thread(target=deliver_reports, daemon=True)
    reporter.start()
    for line in inputs():
        if "do" in line:
            actions[line["do"]]()
        else:
            send(producer, line)
    finished.set()
    reporter.join()
    producer.flush()


def position(consumer: Consumer) -> None:
    owned: set[int] = set()

    def announce(change: Any, _: Consumer, partitions: list[TopicPartition]) -> None:
        change(it.partition for it in partitions)
        emit(assigned=sorted(owned))

    if not JOB["partitions"]:
        add, remove = partial(announce, owned.update), partial(announce, owned.difference_update)
        consumer.subscribe([JOB["topic"]], on_assign=add, on_revoke=remove)
        return
    start = [it for it in (JOB["offset"], JOB["time"]) if it is not None]
    partitions = [TopicPartition(JOB["topic"], index, *start) for index in JOB["partitions"]]
    consumer.assign(partitions if JOB["time"] is None else consumer.offsets_for_times(partitions))


def consume() -> None:
    consumer = Consumer(JOB["config"])
    position(consumer)
    running = until_input_ends()
    while running.is_alive():
        record = consumer.poll(0.1)
        if record is None:
            continue
        if error := record.error():
            emit(error=f"{error.name()}: {error.str()}")
            continue
        emit(
            partition=record.partition(),
            offset=record.offset(),
            timestamp=record.timestamp()[1],
            key=record.key(),
            value=record.value(),
            headers=record.headers() or [],
        )
    consumer.close()


if __name__ == "__main__":
    (produce if JOB["produce"] else consume)()
