"""What the Python drivers share. The protocol is described in the harness's driver module."""

import json
import sys
import threading
from collections.abc import Iterator
from typing import Any

JOB: dict[str, Any] = json.loads(sys.argv[1])
_output = threading.Lock()


def emit(**fields: Any) -> None:
    with _output:
        print(json.dumps(fields, default=bytes.decode), flush=True)


def inputs() -> Iterator[dict[str, Any]]:
    return map(json.loads, sys.stdin)


def encoded(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def until_input_ends() -> threading.Thread:
    """A thread that is alive for as long as a consumer should run."""
    reader = threading.Thread(target=sys.stdin.read, daemon=True)
    reader.start()
    return reader
