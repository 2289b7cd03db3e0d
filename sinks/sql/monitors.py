"""Who writes a monitor's rows, and with what settings."""

from typing import Any, Literal

from sqlalchemy import Connection, exists, select, update

from sinks.errors import StoreError
from sinks.sql.statements import insert, upsert
from sinks.sql.tables import configs, monitors, shards, state

_REFUSALS = {
    "daemon": "holds a replay of the monitor {}, which the daemon would mix with live data. "
    "Give the daemon another database with --db, or rename the monitor.",
    "replay": "holds the daemon's history of the monitor {}, which a replay would erase. "
    "Replay into another database with --db, or rename the monitor.",
}


def register(
    connection: Connection,
    monitor: str,
    writer: Literal["daemon", "replay"],
    config_hash: str,
    settings: dict[str, Any],
) -> None:
    """Lock the monitor until the transaction ends. A daemon and a replay never share one."""
    new = insert(connection, monitors).values(name=monitor, written_by=writer, config_hash="")
    connection.execute(new.on_conflict_do_nothing())
    this = monitors.c.name == monitor
    found = connection.scalar(select(monitors.c.written_by).where(this).with_for_update())
    refuse_other_writer(monitor, found, writer)
    connection.execute(update(monitors).where(this).values(config_hash=config_hash))
    upsert(connection, configs, [{"hash": config_hash, "settings": settings}])


def refuse_other_writer(monitor: str, found: str | None, writer: str) -> None:
    if found != writer:
        raise StoreError("The database " + _REFUSALS[writer].format(f'"{monitor}"'))


def has_begun(connection: Connection, monitor: str) -> bool:
    """Whether a daemon has read anything for it, or it has been warmed."""
    own = select(shards.c.id).where(shards.c.monitor == monitor)
    return bool(connection.scalar(select(exists().where(state.c.shard_id.in_(own)))))


def take_shard(connection: Connection, monitor: str, number: int) -> tuple[int, int]:
    """Make the shard if it is new, and raise its epoch. Returns its id and that epoch."""
    new = insert(connection, shards).values(monitor=monitor, number=number, epoch=1, commits=0)
    taken = new.on_conflict_do_update(
        index_elements=["monitor", "number"], set_={"epoch": shards.c.epoch + 1, "commits": 0}
    )
    shard_id, epoch = connection.execute(taken.returning(shards.c.id, shards.c.epoch)).one()
    return shard_id, epoch
