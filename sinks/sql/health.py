"""What a worker last said of each shard, for a page that is served from SQL alone."""

from msgspec import Struct
from sqlalchemy import func, select

from sinks.sql.database import Database
from sinks.sql.tables import shard_health, shards


class MonitorHealth(Struct, frozen=True):
    seen_at: int  # when its least recently heard shard last reported
    lag: int  # records not yet read
    series: int
    fullest_shard: int  # the series of one shard, which is what `max_series` limits


def monitor_health(database: Database) -> dict[str, MonitorHealth]:
    """For each monitor that a daemon has run."""
    health = shard_health.c
    query = (
        select(shards.c.monitor, func.min(health.seen_at), func.sum(health.lag))
        .add_columns(func.sum(health.series), func.max(health.series))
        .where(shards.c.id == health.shard_id)
        .group_by(shards.c.monitor)
    )
    with database.reading() as connection:
        rows = connection.execute(query)
        return {monitor: MonitorHealth(*map(int, figures)) for monitor, *figures in rows}
