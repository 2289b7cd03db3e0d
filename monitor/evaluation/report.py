"""An evaluation from start to end: read the incidents, measure, store and print."""

import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from monitor.errors import InputError, did_you_mean
from monitor.evaluation.events import match, measure
from monitor.evaluation.history import History, stored_histories
from monitor.evaluation.incidents import assign_incidents
from sinks.evaluations import Evaluation, print_evaluations
from sinks.formats import Format
from sinks.sql.database import Database
from sinks.sql.evaluations import store_evaluations
from sinks.times import from_datetime


def evaluate_histories(
    histories: Sequence[History],
    incidents: Path,
    *,
    store_in: str | None = None,
    slack: int = 0,
    monitor: str | None = None,
    format: Format = Format.TABLE,
) -> list[Evaluation]:
    """One evaluation for each monitor, and then their total if there are several."""
    if not histories:
        raise InputError("There is no monitor to evaluate. Name files to replay, or another --db.")
    chosen = [history for history in histories if monitor in (None, history.monitor)]
    if not chosen:
        hint = did_you_mean(monitor or "", (history.monitor for history in histories))
        raise InputError(f'--monitor: there is no monitor "{monitor}". {hint}')
    assigned, warnings = assign_incidents(incidents, histories)
    tallies = {h.monitor: match(h, assigned[h.monitor], slack) for h in chosen}
    evaluations = [measure(name, tally) for name, tally in tallies.items()]
    if store_in:
        with Database.open(store_in, create=False) as database:
            results = zip(evaluations, (assigned[name] for name in tallies), strict=True)
            store_evaluations(database, results, slack=slack, now=from_datetime(datetime.now(UTC)))
    if len(evaluations) > 1:
        evaluations.append(measure(None, *tallies.values()))
    print_evaluations(evaluations, format)
    for warning in warnings:
        print(warning, file=sys.stderr)
    return evaluations


def evaluate_stored(db: str, incidents: Path, *, slack: int = 0) -> list[Evaluation]:
    """Evaluate all the alarms in a database, store the result there and print it."""
    with Database.open(db, create=False) as database:
        histories = stored_histories(database)
    return evaluate_histories(histories, incidents, store_in=db, slack=slack)
