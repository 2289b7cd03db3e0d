"""A shard's stored state."""

from collections.abc import Iterator, Mapping

from sqlalchemy import case, func, select

from sinks.errors import Fenced
from sinks.sql.database import Database
from sinks.sql.tables import state

_SMALL = 2**16  # bytes


class StoredPieces(Mapping[str, bytes]):
    """A large piece is fetched when it is asked for, so that loading does not double memory."""

    def __init__(self, database: Database, shard_id: int) -> None:
        self._database, self._own = database, state.c.shard_id == shard_id
        small = select(state.c.name, case((func.length(state.c.data) < _SMALL, state.c.data)))
        with database.reading() as connection:
            self._pieces: dict[str, bytes | None] = dict(
                connection.execute(small.where(self._own)).all()
            )

    def __getitem__(self, name: str) -> bytes:
        if (piece := self._pieces[name]) is None:
            with self._database.reading() as connection:
                piece = connection.scalar(
                    select(state.c.data).where(self._own, state.c.name == name)
                )
        if piece is None:
            raise Fenced("Another worker took over while the state was being loaded.")
        return piece

    def __contains__(self, name: object) -> bool:
        return name in self._pieces

    def __iter__(self) -> Iterator[str]:
        return iter(self._pieces)

    def __len__(self) -> int:
        return len(self._pieces)
