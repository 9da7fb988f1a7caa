"""Drives the admin API from a generated client.

pip install -r proto/examples/requirements.txt
python -m grpc_tools.protoc -I proto --python_out=. --grpc_python_out=. \\
    proto/tidegate/admin/v1/*.proto
PYTHONPATH=. python proto/examples/automate.py 127.0.0.1:9644
"""

import sys
from collections.abc import Iterator

import grpc
from tidegate.admin.v1 import event_pb2, event_pb2_grpc, topic_pb2, topic_pb2_grpc

TIMEOUT_SECONDS = 30


def topic_names(topics: topic_pb2_grpc.TopicServiceStub) -> Iterator[str]:
    request = topic_pb2.ListTopicsRequest(page_size=2)
    while True:
        page = topics.ListTopics(request, timeout=TIMEOUT_SECONDS)
        yield from (topic.name for topic in page.topics)
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def main(address: str) -> None:
    channel = grpc.insecure_channel(address)
    topics = topic_pb2_grpc.TopicServiceStub(channel)

    for name in ("audit", "billing", "clicks"):
        create = topic_pb2.CreateTopicRequest(name=name, partitions=2)
        topic = topics.CreateTopic(create, timeout=TIMEOUT_SECONDS).topic
    print("topics:", *topic_names(topics))

    # The first update moves the revision, so the second one is refused.
    for retention_ms in ("3600000", "60000"):
        update = topic_pb2.UpdateTopicRequest(
            name=topic.name,
            set_configs={"retention.ms": retention_ms},
            expected_revision=topic.revision,
        )
        try:
            topics.UpdateTopic(update, timeout=TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            print("stale update:", error.code().name)

    watch = event_pb2.WatchRequest(after_revision=topic.revision)
    changes = event_pb2_grpc.EventServiceStub(channel).Watch(watch, timeout=TIMEOUT_SECONDS)
    event = next(event for change in changes for event in change.events)
    print("next change:", event_pb2.Action.Name(event.action), event.name)


if __name__ == "__main__":
    main(sys.argv[1])
