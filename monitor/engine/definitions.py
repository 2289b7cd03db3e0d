"""The settings that give a bucket its meaning. History made under others cannot be continued."""

import json

from monitor.config.models import Monitor
from sinks.times import DAY


def stream_definition(monitor: Monitor) -> dict[str, str]:
    settings = monitor.settings()
    defining = {
        "bucket": settings["bucket"],
        "by": sorted(set(monitor.by)),
        "where": settings["where"],
        "time": monitor.time,
        "partitioned_by_key": monitor.partitioned_by_key,
        "timezone": monitor.timezone if monitor.bucket >= DAY else None,
    }
    return {name: _as_text(value) for name, value in defining.items()}


def metric_definitions(monitor: Monitor) -> dict[str, str]:
    return {
        name: _as_text([metric.get(setting) for setting in ("agg", "field", "where", "when")])
        for name, metric in monitor.settings()["metrics"].items()
    }


def _as_text(setting: object) -> str:
    """A filter may hold a number too long for MessagePack."""
    return json.dumps(setting, sort_keys=True)
