"""Says why a monitor's `where` lets no event through."""

import json
from collections import Counter
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from monitor.config.conditions import Condition
from monitor.config.models import Monitor
from monitor.sources.column import NOT_TEXT, Column
from monitor.sources.conditions import apply_filter
from monitor.sources.fields import matching_names

_SHOWN = 5
_LONGEST_QUOTE = 60


def why_nothing_passes(monitor: Monitor, sample: Mapping[str, list[Any]]) -> str:
    """Names the first test that no sampled event passes. `sample` has each field's values."""
    size = max(map(len, sample.values()), default=0)
    for field, condition in monitor.where.items():
        names = matching_names(field, sample)
        column = Column(sample[names[0]] if names else [None] * size)
        if not apply_filter({field: condition}, {field: column}, np.ones(size, np.bool_))[0].any():
            return _describe(field, condition, column)
    return "Each test passes some events, but none passes them all."


def _describe(field: str, condition: Condition, column: Column) -> str:
    tests = condition.model_dump(by_alias=True, exclude_none=True)
    lack = f'None in a sample has "{field}" {json.dumps(tests, ensure_ascii=False)}.'
    values = Counter(text[:_LONGEST_QUOTE] for text in column.texts if text not in (None, NOT_TEXT))
    by_lower_case = {text.lower(): text for text in values}
    for wanted in filter(None, (condition.eq, *(condition.in_ or ()))):
        if nearest := get_close_matches(str(wanted).lower(), by_lower_case, n=1, cutoff=0.55):
            return f"{lack} Did you mean {_quoted(by_lower_case[nearest[0]])}?"
    seen = ", ".join(_quoted(text) for text, _ in values.most_common(_SHOWN))
    return f"{lack} Its commonest values are {seen}." if seen else lack


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).encode(errors="replace").decode()
