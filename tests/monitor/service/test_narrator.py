from types import SimpleNamespace

from monitor.service.narrator import Narrator
from sinks.records import Changes, Reject
from sinks.times import MINUTE


def test_the_log_says_why_events_are_not_counted_without_flooding(caplog):
    clock = SimpleNamespace(monotonic=lambda: 0)
    narrator = Narrator("shop", clock)
    for minute in range(7):
        clock.monotonic = lambda minute=minute: minute * MINUTE
        reject = Reject(f"orders[0]@{minute}", '"timestamp" is missing', '{"card": "private"}')
        narrator.committed(Changes(rejects=[reject]), lag=0)
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == [
        'shop: not counted: orders[0]@0: "timestamp" is missing',
        'shop: not counted: orders[0]@5: "timestamp" is missing',
    ]
