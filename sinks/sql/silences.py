"""Stored silences."""

from msgspec.structs import asdict, replace
from sqlalchemy import Connection, select, update

from sinks.silences import Silence
from sinks.sql.database import Database
from sinks.sql.tables import silences


def add_silence(database: Database, silence: Silence) -> Silence:
    row = {name: value for name, value in asdict(silence).items() if name != "id"}
    with database.writing() as connection:
        return replace(
            silence, id=connection.scalar(silences.insert().returning(silences.c.id), row)
        )


def read_silences(connection: Connection, since: int) -> list[Silence]:
    """Those that end after `since`, the soonest to start first."""
    query = select(silences).where(silences.c.ends_at > since)
    rows = connection.execute(query.order_by(silences.c.starts_at, silences.c.id))
    return [Silence(**row._asdict()) for row in rows]


def end_silence(database: Database, silence_id: int, now: int) -> bool:
    """False if there is no such silence, or it has already ended."""
    lasting = update(silences).where(silences.c.id == silence_id, silences.c.ends_at > now)
    with database.writing() as connection:
        return connection.execute(lasting.values(ends_at=now)).rowcount > 0
