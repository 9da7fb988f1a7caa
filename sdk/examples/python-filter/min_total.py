"""A filter in Python: keeps the JSON orders whose `total` is at least the parameter `min`."""

import io
import json
from collections.abc import Iterator
from typing import ClassVar

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.filter import Answer, Verdict
from wit_world.imports.types import Batch, Context


def read_varint(stream: io.BytesIO) -> int:
    zigzag = shift = 0
    while True:
        byte = stream.read(1)[0]
        zigzag |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (zigzag >> 1) ^ -(zigzag & 1)
        shift += 7


def read_field(stream: io.BytesIO) -> bytes | None:
    length = read_varint(stream)
    return None if length < 0 else stream.read(length)


def values(batch: Batch) -> Iterator[bytes | None]:
    """Walks the records, in the layout that the WIT describes."""
    records = io.BytesIO(batch.records)
    for _ in range(batch.count):
        record = io.BytesIO(read_field(records) or b"")
        record.read(1)  # attributes
        read_varint(record)  # timestamp delta
        read_varint(record)  # offset delta
        read_field(record)  # key
        yield read_field(record)


class Filter(exports.Filter):
    # On the class, because each call gets a new object.
    minimum: ClassVar[int]

    def configure(self, params: list[tuple[str, str]]) -> None:
        match params:
            case [("min", minimum)] if minimum.isdecimal():
                Filter.minimum = int(minimum)
            case _:
                raise Err("this plugin takes one parameter, `min`, a whole number")

    def apply(self, context: Context, batch: Batch) -> Answer:
        return Answer([self.verdict(value) for value in values(batch)], replacements=[])

    def verdict(self, value: bytes | None) -> Verdict:
        if value is None:
            return Verdict.KEEP
        try:
            return Verdict.KEEP if json.loads(value)["total"] >= self.minimum else Verdict.DROP
        except (ValueError, KeyError, TypeError):
            return Verdict.DROP
