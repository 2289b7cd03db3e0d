"""Finding series, and how far each has come."""

from sqlalchemy import func, select

from sinks.sql.database import Database
from sinks.sql.tables import series_names, shards


def series_names_like(
    database: Database, part: str, monitor: str | None, limit: int
) -> list[tuple[str, str]]:
    """Monitors, each with a series whose name holds this text in any letter case."""
    name = series_names.c
    query = select(shards.c.monitor, name.name).where(name.shard_id == shards.c.id).distinct()
    query = query.where(name.name.icontains(part, autoescape=True)) if part else query
    query = query.where(shards.c.monitor == monitor) if monitor else query
    with database.reading() as connection:
        rows = connection.execute(query.order_by(shards.c.monitor, name.name).limit(limit))
        return [(row.monitor, row.name) for row in rows]


def series_life(database: Database, monitor: str, series: str) -> tuple[int, int] | None:
    """Its first bucket's start, and the end of the last one that its shard has closed."""
    name = series_names.c
    query = select(func.min(name.first_ms), func.max(shards.c.closed_until))
    query = query.where(
        name.shard_id == shards.c.id, name.name == series, shards.c.monitor == monitor
    )
    with database.reading() as connection:
        first, end = connection.execute(query).one()
    return None if first is None else (first, end or first)


def some_series(database: Database, monitor: str, at: int) -> str | None:
    """The oldest that was watched at about that time."""
    name = series_names.c
    query = select(name.name).where(name.shard_id == shards.c.id, shards.c.monitor == monitor)
    query = query.where(name.first_ms < at, name.until_ms >= at).order_by(name.id).limit(1)
    with database.reading() as connection:
        found: str | None = connection.scalar(query)
    return found
