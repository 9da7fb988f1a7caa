"""Drives librdkafka's share consumer, through confluent-kafka."""

from confluent_kafka import AcknowledgeType, ShareConsumer
from protocol import JOB, emit, until_input_ends

VERDICTS = {b"reject": AcknowledgeType.REJECT, b"release": AcknowledgeType.RELEASE}


def work(consumer: ShareConsumer) -> None:
    places = []
    for record in consumer.poll(0.1):
        if error := record.error():
            emit(error=f"{error.name()}: {error.str()}")
            continue
        places.append((record.partition(), record.offset()))
        emit(
            partition=record.partition(),
            offset=record.offset(),
            timestamp=record.timestamp()[1],
            key=record.key(),
            value=record.value(),
            headers=[*(record.headers() or []), ("deliveries", str(record.delivery_count()))],
        )
        if JOB["config"].get("share.acknowledgement.mode") == "explicit":
            consumer.acknowledge(record, VERDICTS.get(record.key(), AcknowledgeType.ACCEPT))
    if places:
        done = {it.partition for it, error in consumer.commit_sync().items() if error is None}
        emit(confirmed=[place for place in places if place[0] in done])


def consume() -> None:
    consumer = ShareConsumer(JOB["config"])
    consumer.subscribe([JOB["topic"]])
    running = until_input_ends()
    while running.is_alive():
        work(consumer)
    consumer.close()


if __name__ == "__main__":
    consume()
