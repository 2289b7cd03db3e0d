"""SQLite serves one daemon. Workers that share a monitor need PostgreSQL."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sinks.errors import StoreError
from sinks.sql.database import Database


@contextmanager
def sole_daemon(database: Database) -> Iterator[None]:
    """The system frees the lock however the process ends, so its file may stay."""
    if database.engine.dialect.name != "sqlite":
        yield
        return
    path = Path(database.engine.url.database or "").resolve()
    with path.with_name(f"{path.name}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(
                f"Another daemon is writing to {path}. Stop it, give this one its own file "
                "with --db, or use PostgreSQL, which workers can share."
            ) from None
        yield
