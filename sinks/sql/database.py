"""An open database, and its transactions."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Self

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from sinks.sql import schema
from sinks.sql.engines import describe, parse_url, postgres_engine, sqlite_engine
from sinks.sql.failures import explain_failure


class Database:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.name = describe(engine.url)  # Safe to print.

    @classmethod
    def open(cls, url: str, *, create: bool = True) -> Self:
        """Connect. With `create`, make or upgrade the tables; without, they must be current."""
        parsed = parse_url(url)
        embedded = parsed.drivername == "sqlite"
        database = cls(
            sqlite_engine(parsed, create=create) if embedded else postgres_engine(parsed)
        )
        try:
            with database.reading() as connection:
                current = schema.check(connection, database.name, may_upgrade=create)
            if not current:
                with database.writing() as connection:
                    schema.upgrade(connection)
        except BaseException:
            database.close()
            raise
        return database

    def reading(self) -> AbstractContextManager[Connection]:
        """One consistent view, which holds up no writer."""
        return self._transaction(writes=False)

    def writing(self) -> AbstractContextManager[Connection]:
        """Commits at the end of the block, or rolls back if it raises."""
        return self._transaction(writes=True)

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[Connection]:
        try:
            with (
                self.engine.connect() as connection,
                connection.execution_options(writes=writes).begin(),
            ):
                yield connection
        except DBAPIError as error:
            raise explain_failure(self.name, error.orig or error) from error
        except self.engine.dialect.loaded_dbapi.Error as error:  # COPY goes around SQLAlchemy.
            raise explain_failure(self.name, error) from error

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
