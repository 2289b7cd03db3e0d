"""What a shard's new owner must clear up: a frozen former owner, and shards of the other kind."""

from hashlib import blake2b

from sqlalchemy import Connection, Select, delete, select, text, update

from sinks.sql import engines
from sinks.sql.statements import upsert
from sinks.sql.tables import alarms, offsets, shard_health, shards, state

WHOLE = 0  # the number of a shard that is a whole monitor; a partition's is its own plus 1
_HEAD = "engine"  # the piece of state that says what was watched, and until when


def sign(connection: Connection, monitor: str, number: int) -> None:
    """Names the transaction after its shard, so that `evict` can find it."""
    if connection.dialect.name == "postgresql":
        name = f"sapma {blake2b(monitor.encode(), digest_size=8).hexdigest()} {number}"
        settings = text(
            "select set_config('application_name', :name, true), "
            "set_config('idle_in_transaction_session_timeout', '60s', true)"
        )
        connection.execute(settings, {"name": name})


def evict(connection: Connection) -> None:
    """Ends other transactions of the same name. A worker frozen in one would hold its locks."""
    _end(connection, "application_name = current_setting('application_name')")


def evict_stalled(connection: Connection) -> None:
    """Ends any shard's transaction whose worker has long sent nothing. It can try again.

    Shards share a few locks, and no timeout of the server's ends a statement that is half sent.
    """
    _end(
        connection,
        "application_name ~ '^sapma [0-9a-f]{16} ' and wait_event = 'ClientRead' "
        f"and state_change < now() - interval '{engines.LOCK_WAIT_SECONDS} seconds'",
    )


def _end(connection: Connection, which: str) -> None:
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(
            f"select pg_terminate_backend(pid) from pg_stat_activity where {which} "
            "and datname = current_database() and usename = current_user "
            "and pid <> pg_backend_pid()"
        )


def other_kind(monitor: str, number: int) -> Select[int]:
    """The shards that the monitor had before `partitioned_by_key` was last changed."""
    differs = shards.c.number != WHOLE if number == WHOLE else shards.c.number == WHOLE
    return select(shards.c.id).where(shards.c.monitor == monitor, differs)


def inherit(connection: Connection, monitor: str, number: int, shard_id: int) -> None:
    """Fences those shards, and takes their offsets, so that no event is counted twice.

    Their open alarms come along, and so does a head of state that no longer fits the config,
    which makes the engine end them and start its history again.
    """
    others = other_kind(monitor, number)
    connection.execute(
        update(shards).where(shards.c.id.in_(others)).values(epoch=shards.c.epoch + 1)
    )
    connection.execute(delete(shard_health).where(shard_health.c.shard_id.in_(others)))
    taken = delete(offsets).where(offsets.c.shard_id.in_(others))
    if number != WHOLE:
        taken = taken.where(offsets.c.partition == number - 1)
    own = {"shard_id": shard_id}
    moved = [row._asdict() | own for row in connection.execute(taken.returning(offsets))]
    if not moved:
        return
    upsert(connection, offsets, moved)
    heads = select(state.c.data).join(shards, shards.c.id == state.c.shard_id)
    heads = heads.where(shards.c.id.in_(others), state.c.name == _HEAD)
    if head := connection.scalar(heads.order_by(shards.c.closed_until.nulls_first()).limit(1)):
        upsert(connection, state, [own | {"name": _HEAD, "data": head}])
    connection.execute(delete(state).where(state.c.shard_id.in_(others), state.c.name != _HEAD))
    still_open = alarms.c.shard_id.in_(others), alarms.c.ended_at.is_(None)
    connection.execute(update(alarms).where(*still_open).values(own))
