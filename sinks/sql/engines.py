"""From a database URL to an engine with real transactions."""

import sqlite3
import time
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from sinks.errors import StoreError

LOCK_WAIT_SECONDS = 15

_FORMS = 'Write "sqlite:///sapma.db" or "postgresql://user:password@host/database".'
# Without these, libpq waits for many minutes on a server that has vanished.
_TIMEOUTS = {
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "tcp_user_timeout": "60000",  # Keepalives do not start while anything sent is unanswered.
}
_NO_LIMIT = -1  # With many monitors and a slow database, waiting for a connection would time out.


def parse_url(text: str) -> URL:
    """The text is never quoted in an error, since it may hold a password."""
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise StoreError(f"The database URL cannot be read. {_FORMS}") from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        if text.count("@") > 1:
            raise StoreError('The database URL has two "@". In a name or password, write "%40".')
        return url.set(drivername="postgresql+psycopg", query={**_TIMEOUTS, **url.query})
    if url.drivername != "sqlite":
        raise StoreError(f'"{url.drivername}" databases are not supported. {_FORMS}')
    if url.host or url.username or not url.database or url.database == ":memory:":
        raise StoreError('A SQLite URL names a file after three slashes: "sqlite:///sapma.db".')
    return url.set(database=str(Path(url.database).expanduser()))


def describe(url: URL) -> str:
    """
    >>> describe(parse_url("postgres://ada:secret@db/sapma?password=secret"))
    'postgresql://ada:***@db/sapma'
    """
    return url.set(drivername=url.get_backend_name(), query={}).render_as_string()


def sqlite_engine(url: URL, *, create: bool) -> Engine:
    path = Path(url.database or "")
    if not create and not path.exists():
        raise StoreError(
            f"There is no database at {path}. Name one with --db, "
            "or make one with `sapma run` or `sapma replay --db`."
        )
    if not path.parent.is_dir():
        raise StoreError(f"{path}: the folder {path.parent} does not exist. Create it first.")
    # The driver would begin no transaction for SELECT or DDL, so `begin` below does it instead.
    engine = create_engine(
        url,
        connect_args={"isolation_level": None, "timeout": LOCK_WAIT_SECONDS},
        max_overflow=_NO_LIMIT,
    )

    @event.listens_for(engine, "connect")
    def configure(driver: sqlite3.Connection, _: Any) -> None:
        if create:
            _switch_to_wal(driver)
        # A power cut may undo the last commits, but their offsets with them: they are read again.
        driver.execute("pragma synchronous = normal")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A writer locks at once, since a reader that later asks for the lock cannot wait for it.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("begin immediate" if writes else "begin")

    return engine


def _switch_to_wal(driver: sqlite3.Connection) -> None:
    """SQLite ignores its busy timeout here, so two processes that start at once must retry."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            driver.execute("pragma journal_mode = wal")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def postgres_engine(url: URL) -> Engine:
    engine = create_engine(url, pool_pre_ping=True, client_encoding="utf8", max_overflow=_NO_LIMIT)

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # Set for each transaction, so that it also holds behind a connection pooler.
        connection.exec_driver_sql(
            f"set local lock_timeout = '{LOCK_WAIT_SECONDS}s'"
            if connection.get_execution_options().get("writes")
            else "set transaction isolation level repeatable read, read only"
        )

    return engine
