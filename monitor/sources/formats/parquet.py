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
_SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": 1}


class ParquetFile(MessageFile):
    def blocks(self, monitor: Monitor | None = None) -> Iterator[Payloads]:
        with self._table() as table:
            (total,) = table.count("*").fetchall()[0]
            names = table.columns
            keys = self._keys(monitor, names) if monitor else {name: name for name in names}
            pairs = (
                f"{duckdb.ConstantExpression(key)}, #{names.index(name) + 1}"
                for key, name in keys.items()
            )
            rows = table.project(f"encode(json_object({', '.join(pairs)})::VARCHAR)")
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
    def _table(self) -> Iterator[duckdb.DuckDBPyRelation]:
        try:
            with self._unzipped() as path, duckdb.connect(config=_SETTINGS) as connection:
                connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                # DuckDB takes a path as a pattern, and folders such as a=1 as columns.
                pattern = glob.escape(str(path.resolve()))
                yield connection.read_parquet(pattern, hive_partitioning=False)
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
