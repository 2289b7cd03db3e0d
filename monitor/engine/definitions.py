"""The settings that give a bucket its meaning. History made under others cannot be continued."""

from typing import Any

from monitor.config.models import Monitor
from sinks.times import DAY


def stream_definition(monitor: Monitor) -> dict[str, Any]:
    settings = monitor.settings()
    return {
        "bucket": settings["bucket"],
        "by": sorted(set(monitor.by)),
        "where": settings["where"],
        "time": monitor.time,
        "timezone": monitor.timezone if monitor.bucket >= DAY else None,
    }


def metric_definitions(monitor: Monitor) -> dict[str, dict[str, Any]]:
    return {
        name: {setting: metric.get(setting) for setting in ("agg", "field", "where", "when")}
        for name, metric in monitor.settings()["metrics"].items()
    }
