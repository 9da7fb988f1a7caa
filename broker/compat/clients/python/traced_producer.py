"""An application that sends one record in a span, and exports it as the OTEL_* variables say."""

import sys
from typing import Any

from confluent_kafka import KafkaException, Producer
from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind


def require_delivery(error: Any, _record: Any) -> None:
    if error:
        raise KafkaException(error)


def main(bootstrap: str, topic: str) -> None:
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    producer = Producer({"bootstrap.servers": bootstrap, "compression.type": "gzip"})
    # Connect first, so that the span holds the send alone.
    producer.list_topics(topic)
    tracer = provider.get_tracer("shop")
    with tracer.start_as_current_span(f"send {topic}", kind=SpanKind.PRODUCER):
        headers: dict[str, str] = {}
        propagate.inject(headers)
        order = "one more teapot, " * 20
        producer.produce(topic, order, "ann", headers=headers, on_delivery=require_delivery)
        producer.flush()
    provider.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
