"""One series of readings in, its alarms out."""

import numpy as np

from tests.monitor.engine.driver import minute
from tests.monitor.engine.story import Stream

HOUR, DAY = 60, 1440


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(100, 5, size)


def watch(values, every=1, rules=None, **settings):
    """The outcome of one reading in each bucket of `every` minutes."""
    metrics = {"latency": {"agg": "mean", "field": "value"} | (rules or {})}
    stream = Stream().watch(bucket=f"{every}m", metrics=metrics, **settings)
    return stream.events(np.arange(len(values)) * every, value=values).run()


def raised(outcome):
    return [minute(alarm.raised_at) for alarm in outcome.alarms]


def methods(alarm):
    return {signal.method for signal in alarm.signals}
