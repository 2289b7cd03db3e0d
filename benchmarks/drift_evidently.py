"""Evidently's verdicts on the drift benchmark's windows. Run it with Evidently's own Python.

DO_NOT_TRACK=1 python -m benchmarks.drift_evidently VERDICTS.json
"""

import argparse
import json
from functools import cache
from importlib.metadata import version
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from evidently import DataDefinition, Dataset, Report
from evidently.legacy.calculations.stattests import get_stattest
from evidently.legacy.core import ColumnType
from evidently.metrics import MissingValueCount
from evidently.presets import DataDriftPreset

from benchmarks.drift_streams import Stream, Values, streams

REFERENCES = {  # the hours that a window is compared with
    "first day": lambda hour: range(24),
    "previous hour": lambda hour: [hour - 1],
    "same hour yesterday": lambda hour: [hour - 24],
    "same hour, past week": lambda hour: range(hour - 7 * 24, hour, 24),
}
_CHECKS = cycle([True] + [False] * 99)


def _dataset(values: Values) -> Dataset:
    columns = "numerical_columns" if values.dtype.kind == "f" else "categorical_columns"
    return Dataset.from_pandas(pd.DataFrame({"x": values}), DataDefinition(**{columns: ["x"]}))


def _by_the_preset(current: Values, reference: Values) -> bool:
    report = Report([DataDriftPreset()]).run(_dataset(current), _dataset(reference))
    return report.dict()["metrics"][0]["value"]["count"] > 0  # of drifted columns


def _fails_on_nulls(current: Values, reference: Values) -> bool:
    """Its drift tests drop nulls, and its docs advise a test of missing values beside them."""
    if not (pd.isna(current).any() or pd.isna(reference).any()):
        return False
    report = Report([MissingValueCount(column="x")], include_tests=True)
    tests = report.run(_dataset(current), _dataset(reference)).dict()["tests"]
    return any(test["status"] == "FAIL" for test in tests)


def drifted(current: Values, reference: Values) -> bool:
    """The preset's own test, without the plots that take most of its time."""
    kind = ColumnType.Numerical if current.dtype.kind == "f" else ColumnType.Categorical
    columns = pd.Series(reference).dropna(), pd.Series(current).dropna()
    verdict = bool(get_stattest(*columns, kind, None)(*columns, kind, None).drifted)
    if next(_CHECKS) and verdict != _by_the_preset(current, reference):
        raise SystemExit("DataDriftPreset gave another verdict than its default test.")
    return verdict or _fails_on_nulls(current, reference)


def verdicts(stream: Stream, reference: str) -> list[bool]:
    """One for each counted window, but none after a shift has been found."""
    found, window = [], cache(stream.window)
    for hour in stream.counted:
        earlier = np.concatenate([window(at) for at in REFERENCES[reference](hour)])
        found.append(drifted(window(hour), earlier))
        if found[-1] and stream.size is not None:
            break
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verdicts", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    by_reference = {
        reference: {stream.name: verdicts(stream, reference) for stream in streams(arguments.seeds)}
        for reference in REFERENCES
    }
    found = {"version": version("evidently"), "seeds": arguments.seeds, "verdicts": by_reference}
    arguments.verdicts.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
