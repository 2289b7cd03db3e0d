"""Parquet. DuckDB writes each row as JSON, so nested fields and types read as in a message."""

import glob
import gzip
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from monitor.config.models import Monitor
from monitor.errors import InputError
from monitor.sources.fields import field_uses
from monitor.sources.formats.base import open_bytes
from monitor.sources.formats.json_lines import MessageFile, Payloads

_BLOCK_ROWS = 2**14
_TABLE = "read_parquet(?, hive_partitioning = false)"
_SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": 1}


class ParquetFile(MessageFile):
    def blocks(self, monitor: Monitor | None = None) -> Iterator[Payloads]:
        with self._connect() as (connection, pattern):
            counted = connection.execute(f"SELECT count(*) FROM {_TABLE}", [pattern])
            (total,) = counted.fetchall()[0]
            described = connection.execute(f"DESCRIBE FROM {_TABLE}", [pattern])
            names = [column[0] for column in described.fetchall()]
            keys = self._keys(monitor, names) if monitor else {name: name for name in names}
            pairs = ", ".join(f"?, #{names.index(name) + 1}" for name in keys.values())
            query = f"SELECT encode(json_object({pairs})::VARCHAR) FROM {_TABLE}"
            rows = connection.execute(query, [*keys, pattern])
            done = 0
            while payloads := list(map(itemgetter(0), rows.fetchmany(_BLOCK_ROWS))):
                numbers = range(done + 1, done + 1 + len(payloads))
                done += len(payloads)
                yield Payloads(payloads, numbers, done / total)

    def _keys(self, monitor: Monitor, names: list[str]) -> dict[str, str]:
        """The column to write under each key. A dotted path may lead into a struct or a map."""
        heads = {use.field: use.field.partition(".")[0] for use in field_uses(monitor)}
        nested = {path: head for path, head in heads.items() if path not in names and head in names}
        columns = self.match_columns(monitor, [*names, *nested])
        return {nested.get(field, field): nested.get(name, name) for field, name in columns.items()}

    @contextmanager
    def _connect(self) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
        try:
            with self._unzipped() as path, duckdb.connect(config=_SETTINGS) as connection:
                connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                yield connection, glob.escape(str(path.resolve()))  # DuckDB takes a pattern.
        except duckdb.Error as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{self.path}: not readable as Parquet: {cause}") from None

    @contextmanager
    def _unzipped(self) -> Iterator[Path]:
        with open_bytes(self.path) as (stream, _):
            if not isinstance(stream, gzip.GzipFile):
                yield self.path
                return
            with TemporaryDirectory() as folder:
                path = Path(folder, "events.parquet")
                with path.open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
                yield path
