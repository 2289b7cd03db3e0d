"""The daemon's side of storage: own a shard, commit to it exactly once, and resume from it."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, bindparam, delete, select, update

from sinks.errors import Fenced
from sinks.records import Alarm, BucketRows, Changes
from sinks.sql import bucket_log, tables, window_log
from sinks.sql.alarms import next_revision, read_alarms, write_alarms
from sinks.sql.bucket_log import BucketLog
from sinks.sql.database import Database
from sinks.sql.intake import write_intake
from sinks.sql.monitors import register, take_shard
from sinks.sql.statements import upsert

READ_ROWS = 100_000
PRUNE_ROWS = 20_000


class Shard:
    """The unit of offsets and state. Use it from one thread at a time."""

    def __init__(
        self,
        database: Database,
        monitor: str,
        shard_id: int,
        epoch: int,
        offsets: dict[tuple[str, int], int],
    ) -> None:
        self.monitor, self.epoch = monitor, epoch
        self.offsets = offsets  # The next to read, as of the last commit.
        self._database, self._id = database, shard_id
        self._commits = 0
        self._log: BucketLog | None = None

    def load_state(self) -> dict[str, bytes]:
        pieces = select(tables.state).where(tables.state.c.shard_id == self._id)
        with self._database.reading() as connection:
            return {row.name: row.data for row in connection.execute(pieces)}

    def open_alarms(self) -> list[Alarm]:
        alarm = tables.alarms.c
        with self._database.reading() as connection:
            return read_alarms(connection, alarm.shard_id == self._id, alarm.ended_at.is_(None))

    def read_buckets(self, since: int | None) -> Iterator[list[BucketRows]]:
        """Rows that start at `since` or later, oldest first. No bucket is split between chunks."""
        while True:
            with self._database.reading() as connection:
                self._log = self._log or BucketLog(connection, self._id)
                chunk = self._log.read(connection, since, READ_ROWS)
            if not chunk:
                return
            since = max(int(rows.starts[-1]) for rows in chunk) + 1
            yield chunk

    def commit(self, changes: Changes) -> None:
        """Write all of `changes` or nothing.

        After `StoreUnavailable`, call again with exactly the same changes: the first attempt may
        have been stored, with only its answer lost, and then the second writes nothing.
        """
        log, self._log = self._log, None  # A failure may leave it with names that were not stored.
        with self._database.writing() as connection:
            if self._lock(connection) == self._commits:
                log = log or BucketLog(connection, self._id)
                log.append(connection, changes.buckets)
                log.append_windows(connection, changes.windows)
                write_intake(connection, self.monitor, self._id, changes)
                self._write_position(connection, changes)
                if changed := changes.alarms.values():  # Last, as all shards wait for a revision.
                    write_alarms(connection, self._id, changed, next_revision(connection))
        self._log = log
        self._commits += 1
        self.offsets.update(changes.offsets)

    def prune(self, before: int) -> bool:
        """Delete some of the buckets, windows and rejects before `before`. True if more remain."""
        reject = tables.rejects.c
        old = reject.monitor == self.monitor, reject.stream_time < before
        with self._database.writing() as connection:
            self._lock(connection)
            connection.execute(delete(tables.rejects).where(reject.shard_id == self._id, *old))
            more = window_log.prune(connection, self._id, before, PRUNE_ROWS)
            return bucket_log.prune(connection, self._id, before, PRUNE_ROWS) or more

    def _lock(self, connection: Connection) -> int:
        """Hold the shard until the transaction ends. Returns how many commits it has stored."""
        shard = tables.shards.c
        owned = select(shard.commits).where(shard.id == self._id, shard.epoch == self.epoch)
        commits: int | None = connection.scalar(owned.with_for_update())
        if commits is None:
            raise Fenced(f'Another worker has taken over the monitor "{self.monitor}".')
        return commits

    def _write_position(self, connection: Connection, changes: Changes) -> None:
        """Everything that a restart resumes from."""
        own = {"shard_id": self._id}
        offsets = [
            own | {"topic": topic, "partition": partition, "next_offset": offset}
            for (topic, partition), offset in changes.offsets.items()
        ]
        upsert(connection, tables.offsets, offsets)
        pieces = [own | {"name": name, "data": data} for name, data in changes.state.items()]
        upsert(connection, tables.state, [piece for piece in pieces if piece["data"] is not None])
        if dropped := [piece for piece in pieces if piece["data"] is None]:
            named = (column == bindparam(column.name) for column in tables.state.primary_key)
            connection.execute(delete(tables.state).where(*named), dropped)
        counted = update(tables.shards).values(commits=self._commits + 1)
        connection.execute(counted.where(tables.shards.c.id == self._id))


def claim(
    database: Database, monitor: str, shard: int, config_hash: str, settings: dict[str, Any]
) -> Shard:
    """Become the shard's only writer. Its former owner is fenced from now on."""
    with database.writing() as connection:
        register(connection, monitor, "daemon", config_hash, settings)
        shard_id, epoch = take_shard(connection, monitor, shard)
        stored = select(tables.offsets).where(tables.offsets.c.shard_id == shard_id)
        offsets = {(r.topic, r.partition): r.next_offset for r in connection.execute(stored)}
    return Shard(database, monitor, shard_id, epoch, offsets)
