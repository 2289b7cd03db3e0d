"""Messages in the schema registry's wire format: a zero, a schema's id, and the value."""

from collections.abc import Callable, Iterable, Sequence
from io import BytesIO
from typing import Any

import fastavro
import msgspec
from fastavro import _read_py

from monitor.sources.json_fields import LARGEST_MESSAGE, Unreadable

Decode = Callable[[bytes], bytes]  # a value, to JSON

_HEADER = 5  # bytes
_ENCODER = msgspec.json.Encoder(decimal_format="number")


def as_json(
    payloads: Iterable[bytes | None], decoder_for: Callable[[int], Decode | str]
) -> list[bytes | None]:
    """JSON never begins with a zero, so it passes. `decoder_for` may say why there is none."""

    def translated(payload: bytes | None) -> bytes | None:
        if not payload or payload[0] or len(payload) > LARGEST_MESSAGE:
            return payload
        if len(payload) < _HEADER:
            return Unreadable.because(payload, "the message is too short to name its schema")
        decode = decoder_for(schema_id := int.from_bytes(payload[1:_HEADER]))
        if isinstance(decode, str):
            return Unreadable.because(payload, decode)
        try:
            return decode(payload[_HEADER:])
        except Exception:  # Bytes that do not fit fail in many ways.
            return Unreadable.because(payload, f"not valid Avro for schema {schema_id}")

    return list(map(translated, payloads))


def avro_decoder(schemas: Sequence[Any]) -> Decode:
    """For the last schema, which may name types of the earlier ones."""
    named: dict[str, Any] = {}
    *_, schema = (fastavro.parse_schema(own, named) for own in schemas)
    # The compiled reader would crash the process on a deeply nested value.
    reader: Any = _read_py if _is_recursive(schema, named) else fastavro

    def decode(value: bytes) -> bytes:
        record = reader.schemaless_reader(stream := BytesIO(value), schema)
        if stream.read(1):
            raise ValueError("It was written with another schema.")
        return _ENCODER.encode(record)

    return decode


def _is_recursive(node: Any, named: dict[str, Any], within: tuple[str, ...] = ()) -> bool:
    if isinstance(node, str):
        return node in within or _is_recursive(named.get(node, []), named, within)
    if isinstance(node, dict):
        within += (node["name"],) if "fields" in node else ()
        node = [node[key] for key in ("type", "fields", "items", "values") if key in node]
    return any(_is_recursive(part, named, within) for part in node)
