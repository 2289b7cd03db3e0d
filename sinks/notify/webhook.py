"""A POST of JSON to any address."""

from typing import Any

from sinks.formats import alarm_record
from sinks.notify.channel import Channel
from sinks.notify.message import Message

_MOST_IDS = 1000


class Webhook(Channel):
    def send(self, message: Message, now: int) -> None:
        body: dict[str, Any] = {
            "key": message.key,
            "transition": message.transition,
            "alarm": alarm_record(message.alarms[0]),
            "link": message.link,
        }
        if message.is_group:
            body["group"] = {
                "summary": message.summary,
                "count": len(message.alarms),
                "shared_key": message.shared_key,
                "alarm_ids": [alarm.id for alarm in message.alarms[:_MOST_IDS]],
            }
        self.post(self.url, body)
