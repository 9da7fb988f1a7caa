"""Compares the registry's verdicts on seeded changes to Avro schemas with what fastavro can read.

Argument: REGISTRY. Prints the number of each verdict, and the changes on which the two disagree.
"""

import io
import itertools
import json
import random
import sys

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from fastavro.read import SchemaResolutionError

CHANGES = 300
SAMPLES = {
    "null": None,
    "boolean": True,
    "int": 7,
    "long": 2**40,
    "float": 0.5,
    "double": 0.1,
    "string": "a",
    "bytes": b"a",
}
rng, numbers = random.Random(1), itertools.count()


def new_type(depth):
    name, kind = f"N{next(numbers)}", rng.randrange(9 if depth else 5)
    if kind == 3:
        return {"type": "enum", "name": name, "symbols": rng.sample("ABC", 2)}
    if kind == 4:
        return {"type": "fixed", "name": name, "size": 2}
    if kind == 5:
        return {"type": "array", "items": new_type(depth - 1)}
    if kind == 6:
        return {"type": "map", "values": new_type(depth - 1)}
    if kind == 7:
        return new_record(depth - 1)
    if kind == 8:
        return rng.sample(list(SAMPLES), 2) + [new_record(depth - 1)]
    return rng.choice(list(SAMPLES))


def new_record(depth):
    fields = [{"name": name, "type": new_type(depth)} for name in "ab"]
    return {"type": "record", "name": f"N{next(numbers)}", "fields": fields}


def changed(schema):
    """A copy with one change, which may be deep inside."""
    if isinstance(schema, str):
        other = rng.choice([it for it in SAMPLES if it != schema])
        return rng.choice([other, [other, schema], new_type(1)])
    if isinstance(schema, list):
        *scalars, nested = schema
        others = rng.sample(list(SAMPLES), 5)
        return rng.choice(
            [schema[1:], schema[::-1], others + [nested], scalars + [changed_record(nested)]]
        )
    if schema["type"] == "record":
        return changed_record(schema)
    if schema["type"] == "enum":
        symbols = rng.sample("ABC", rng.randint(1, 3))
        return schema | {"symbols": symbols} | rng.choice([{}, {"default": symbols[0]}])
    if schema["type"] == "fixed":
        return schema | rng.choice(
            [{"size": 3}, {"name": "F"}, {"name": "F", "aliases": [schema["name"]]}]
        )
    inner = "items" if schema["type"] == "array" else "values"
    return schema | {inner: changed(schema[inner])}


def changed_record(schema):
    first, second = schema["fields"]
    if rng.random() < 0.6:
        return schema | {"fields": [first | {"type": changed(first["type"])}, second]}
    added = {"name": "c", "type": "int"}
    return schema | rng.choice(
        [
            {"fields": [second]},
            {"fields": [second, first]},
            {"fields": [first, second, added]},
            {"fields": [first, second, added | {"default": 1}]},
            {"fields": [first | {"name": "z"}, second]},
            {"fields": [first | {"name": "z", "aliases": ["a"]}, second]},
            {"name": "R"},
            {"name": "R", "aliases": [schema["name"]]},
        ]
    )


def samples(schema):
    """Values that between them take every branch and every symbol."""
    if isinstance(schema, str):
        return [SAMPLES[schema]]
    if isinstance(schema, list):
        return [
            (it if isinstance(it, str) else it["name"], value)
            for it in schema
            for value in samples(it)
        ]
    if schema["type"] == "record":
        first, second = (samples(field["type"]) for field in schema["fields"])
        return [{"a": it, "b": second[0]} for it in first] + [
            {"a": first[0], "b": it} for it in second
        ]
    if schema["type"] == "array":
        return [samples(schema["items"])]
    if schema["type"] == "map":
        return [{"key": value} for value in samples(schema["values"])]
    return schema["symbols"] if schema["type"] == "enum" else [b"ab"]


def can_read(reader, writer):
    for value in samples(writer):
        data = io.BytesIO()
        fastavro.schemaless_writer(data, writer, value)
        data.seek(0)
        try:
            fastavro.schemaless_reader(data, writer, reader)
        except SchemaResolutionError:
            return False
    return True


registry = SchemaRegistryClient({"url": sys.argv[1]})
result = {"compatible": 0, "incompatible": 0, "disagreements": []}
for number in range(CHANGES):
    old = new_record(2)
    new = changed_record(old)
    registry.register_schema(f"s{number}", Schema(json.dumps(old), "AVRO"))
    is_compatible = registry.test_compatibility(f"s{number}", Schema(json.dumps(new), "AVRO"))
    result["compatible" if is_compatible else "incompatible"] += 1
    if is_compatible != can_read(new, old):
        result["disagreements"].append({"old": old, "new": new, "registry": is_compatible})
print(json.dumps(result))
