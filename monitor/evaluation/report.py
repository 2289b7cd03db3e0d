"""An evaluation from start to end: read the incidents, measure, store and print."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from monitor.errors import InputError, did_you_mean
from monitor.evaluation.history import History
from monitor.evaluation.incidents import assign_incidents
from monitor.evaluation.leeway import Leeway
from monitor.evaluation.scoring import score_histories
from monitor.evaluation.stored import stored_histories
from sinks.evaluations import SAPMA, Incident, Score
from sinks.scorecard import events_table
from sinks.sql.database import Database
from sinks.sql.evaluations import store_evaluations
from sinks.terminal import show
from sinks.times import from_datetime


def evaluate_histories(
    histories: Sequence[History],
    incidents: Path,
    leeway: Leeway,
    *,
    store_in: str | None = None,
    monitor: str | None = None,
) -> tuple[list[Score], list[str]]:
    """The scores, and warnings."""
    if not histories:
        raise InputError("There is no monitor to evaluate. Name files to replay, or another --db.")
    chosen = [history for history in histories if monitor in (None, history.monitor)]
    if not chosen:
        hint = did_you_mean(monitor or "", (history.monitor for history in histories))
        raise InputError(f'--monitor: there is no monitor "{monitor}". {hint}')
    assigned, warnings = assign_incidents(incidents, histories)
    scores = score_histories(chosen, assigned, leeway)
    if store_in:
        _store(store_in, chosen, scores, assigned, leeway)
    return scores, [*warnings, *_caveats(chosen, scores)]


def evaluate_stored(db: str, incidents: Path, monitor: str | None = None) -> None:
    """Evaluate the stored alarms of one monitor or all, store the result and print its totals."""
    histories = stored_histories(db, monitor)
    scores, _ = evaluate_histories(histories, incidents, Leeway(), store_in=db, monitor=monitor)
    show(events_table(scores))


def _store(
    db: str,
    histories: Sequence[History],
    scores: Sequence[Score],
    incidents: Mapping[str, Sequence[Incident]],
    leeway: Leeway,
) -> None:
    own = {s.monitor: s for s in scores if (s.detector, s.scope) == (SAPMA, "monitor")}
    now = from_datetime(datetime.now(UTC))
    with Database.open(db, create=False) as database:
        for history in histories:
            slack = leeway.slack.milliseconds + leeway.slack.buckets * history.grid.width
            result = own[history.monitor], incidents[history.monitor]
            store_evaluations(database, [result], slack=slack, now=now)


def _caveats(histories: Sequence[History], scores: Sequence[Score]) -> list[str]:
    if bare := [history.monitor for history in histories if not history.directions]:
        said = "have no buckets to judge, so only Sapma's event-level figures count"
        return [f"With no metrics, baselines and point-level figures {said}: {', '.join(bare)}."]
    for history in histories:
        earlier = max(history.windows.values(), default=0)  # A window may start before any event.
        for series, (start, _) in history.spans.items():
            kept = history.tape.starts(series)
            if kept[0] > start + earlier if len(kept) else not earlier:
                return [
                    "Retention has deleted the oldest buckets. Sapma's event-level figures cover "
                    "all its alarms; point-level figures and baselines cover only what is left."
                ]
    if not any(score.buckets for score in scores) and any(h.spans for h in histories):
        return ["--warm-up leaves no bucket to score."]
    return []
