"""Prometheus Alertmanager, by its API v2."""

import re
from typing import Any

from sinks.notify.channel import Channel
from sinks.notify.message import Message
from sinks.records import Alarm
from sinks.terminal import number
from sinks.times import MINUTE, format_time

_LIFETIME = 5 * MINUTE  # unless it is sent again
_AT_ONCE = 500


class Alertmanager(Channel):
    MIRRORS = True

    def send(self, message: Message, now: int) -> None:
        url = self.url.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts"
        alerts = [_alert(alarm, message, now) for alarm in message.alarms]
        for first in range(0, len(alerts), _AT_ONCE):
            self.post(url, alerts[first : first + _AT_ONCE])


def _alert(alarm: Alarm, message: Message, now: int) -> dict[str, Any]:
    """Labels are an alert's identity, so whatever may change is an annotation."""
    own = {"alertname": "SapmaAlarm", "alarm_id": alarm.id, "kind": alarm.kind}
    own |= {"monitor": alarm.monitor, "series": alarm.series}
    labels = {_label(field, own): value for field, value in sorted(alarm.key.items())}
    figures = {"score": alarm.score, "observed": alarm.observed, "expected": alarm.expected}
    annotations = {name: number(value) for name, value in figures.items() if value is not None}
    words = {"summary": alarm.summary, "metric": alarm.metric, "resolution": alarm.resolution}
    alert = {
        "labels": labels | own,
        "annotations": annotations | {name: text for name, text in words.items() if text},
        "startsAt": format_time(min(alarm.raised_at, now - MINUTE)),
        # Its clock may be a little behind ours, and an end in its future is no end.
        "endsAt": format_time(now - MINUTE if message.transition == "ended" else now + _LIFETIME),
    }
    return alert | ({"generatorURL": link} if (link := message.link_to(alarm)) else {})


def _label(field: str, taken: dict[str, str]) -> str:
    """
    >>> _label("customer.tier", {}), _label("kind", {"kind": ""}), _label("__name__", {})
    ('customer_tier', 'key_kind', 'key___name__')
    """
    name = re.sub(r"\W", "_", field, flags=re.ASCII)
    return name if name[0].isalpha() and name not in taken else f"key_{name}"
