"""Storing evaluations, with the incidents that they were measured against."""

from collections.abc import Iterable, Sequence

from msgspec.structs import asdict
from sqlalchemy import delete

from sinks.evaluations import Evaluation, Incident
from sinks.sql.database import Database
from sinks.sql.tables import evaluations, incidents
from sinks.times import SECOND


def store_evaluations(
    database: Database,
    results: Iterable[tuple[Evaluation, Sequence[Incident]]],
    *,
    slack: int,
    now: int,
) -> None:
    """Each evaluation is a new row. Its incidents replace those that the monitor had."""
    with database.writing() as connection:
        for evaluation, known in results:
            connection.execute(
                evaluations.insert(),
                asdict(evaluation) | {"evaluated_at": now, "slack_seconds": slack / SECOND},
            )
            connection.execute(delete(incidents).where(incidents.c.monitor == evaluation.monitor))
            if known:
                connection.execute(
                    incidents.insert().values(monitor=evaluation.monitor),
                    [
                        {"series": s, "started_at": start, "ended_at": end}
                        for s, start, end in known
                    ],
                )
