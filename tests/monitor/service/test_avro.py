"""Avro on a real broker, with a stand-in for the schema registry's REST API."""

import json
from base64 import b64encode
from decimal import Decimal
from io import BytesIO

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.config.kafka import Kafka
from monitor.errors import InputError, Unavailable
from monitor.service.registry import translator
from monitor.service.worker import Worker
from monitor.sources.avro import as_json, avro_decoder
from sinks.times import to_datetime
from tests.monitor.service.streams import START, events, messages, totals
from tests.monitor.sources.reading import decode

STAMP = {"name": "timestamp", "type": {"type": "long", "logicalType": "timestamp-millis"}}
MS = {"name": "ms", "type": ["null", "double"]}
MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}


def record(name, *fields):
    return {"type": "record", "name": name, "fields": list(fields)}


OLD = record("Request", STAMP, MS)
NEW = record("Request", {"name": "host", "type": "string"}, MS, STAMP)


def framed(schema_id, schema, value):
    fastavro.schemaless_writer(body := BytesIO(), schema, value)
    return b"\0" + schema_id.to_bytes(4) + body.getvalue()


@pytest.fixture
def registry(receiver):
    def publish(path, schema, **more):
        receiver.documents[f"/secret-path{path}"] = {"schema": json.dumps(schema), **more}

    publish("/schemas/ids/1", OLD)
    publish("/schemas/ids/2", NEW)
    receiver.publish = publish
    return receiver


def translated(registry, *payloads, **settings):
    return translator(Kafka(schema_registry={"url": registry.url, **settings}))(payloads)


def test_a_topic_of_two_schemas_equals_its_json_though_the_registry_fails(
    site, registry, sapma, monkeypatch
):
    shape = {"minutes": range(300), "slow": [250]}
    values = [json.loads(it) | {"timestamp": to_datetime(time)} for time, it in events(**shape)]
    old = [framed(1, OLD, it) for it in values[:500]]
    site.send(old + [framed(2, NEW, it | {"host": "a"}) for it in values[500:]], over=2)
    site.configure(schema_registry={"url": registry.url})
    assert "have its fields" in sapma("check", site.config).out
    assert len(sapma.records("replay", "--config", site.config, "--from", "2026-01-01")) == 1

    async def no_pause(*_):
        pass

    monkeypatch.setattr(Worker, "_pause", no_pause)
    registry.statuses += [500, 200, 503]
    site.run_to_end()
    assert not registry.statuses
    assert totals(site.url) == {"accepted": 1200}
    assert not site.differences_from_replay(messages(**shape), until=290)


def test_references_logical_types_and_json_are_read(registry):
    price = record("Price", {"name": "amount", "type": MONEY})
    order = record("Order", STAMP, {"name": "price", "type": "Price"})
    registry.publish("/subjects/shop%2Fprice/versions/3", price)
    reference = {"name": "Price", "subject": "shop/price", "version": 3}
    registry.publish("/schemas/ids/7", order, references=[reference])
    registry.publish("/schemas/ids/8", {}, schemaType="JSON")
    whole = record("Order", STAMP, {"name": "price", "type": price})
    value = {"timestamp": to_datetime(START), "price": {"amount": Decimal("12.50")}}
    plain = json.dumps({"timestamp": START, "price": {"amount": 3}}).encode()
    found = translated(registry, framed(7, whole, value), b"\0\0\0\0\x08" + plain, plain)
    read = decode(found, metrics={"value": {"agg": "sum", "field": "price.amount"}})
    assert (read.times, read.values) == ([START] * 3, {"value": [12.5, 3, 3]})


def test_messages_that_cannot_be_read_are_invalid_with_the_reason(registry):
    registry.publish("/schemas/ids/3", "", schemaType="PROTOBUF")
    registry.publish("/schemas/ids/4", record("Link", {"name": "next", "type": ["null", "Link"]}))
    sound = framed(1, OLD, {"timestamp": to_datetime(START), "ms": 1.0})
    broken = {
        b"\0\0": "too short",
        sound[:-1]: "not valid Avro for schema 1",
        sound + b"more": "not valid Avro for schema 1",
        b"\0\0\0\0\3": "is PROTOBUF",
        b"\0\0\0\0\4" + b"\2" * 500_000 + b"\0": "not valid Avro for schema 4",
        b"\0\0\0\0\x09": "has no schema 9",
    }
    read = decode(translated(registry, *broken, sound, None))
    assert (read.times, read.invalid) == ([START], len(broken) + 1)
    for reject, reason in zip(read.rejects, [*broken.values(), "tombstone"], strict=True):
        assert reason in reject.reason


@given(st.lists(st.binary(max_size=40)))
def test_any_bytes_are_counted(bodies):
    decoder = avro_decoder([NEW])
    read = decode(as_json([b"\0\0\0\0\2" + it for it in bodies], lambda _: decoder))
    assert len(read.times) + read.invalid == len(bodies)


def test_a_schema_is_fetched_once_with_the_login(registry):
    translated(registry, *[b"\0\0\0\0\1"] * 3, username="ada", password="hunter2")
    (headers,) = registry.headers
    assert headers["Authorization"] == f"Basic {b64encode(b'ada:hunter2').decode()}"


@pytest.mark.parametrize(("status", "error"), [(401, InputError), (404, Unavailable)])
def test_a_refusal_or_a_wrong_address_costs_no_event(registry, status, error):
    registry.statuses.append(status)
    with pytest.raises(error):
        translated(registry, b"\0\0\0\0\1")
