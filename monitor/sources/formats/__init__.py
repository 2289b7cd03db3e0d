"""The file formats, each read as records."""

from pathlib import Path

from monitor.errors import InputError
from monitor.sources.formats.base import EventFile, open_bytes
from monitor.sources.formats.delimited import DelimitedFile
from monitor.sources.formats.json_lines import JsonLinesFile

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_TABLE_SUFFIXES = {".csv", ".tsv"}


def open_file(path: Path) -> EventFile:
    with open_bytes(path) as (stream, _):
        start = stream.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip()
    if not start:
        raise InputError(f"{path}: the file is empty.")
    if start.startswith(b"PAR1"):
        from monitor.sources.formats.parquet import ParquetFile  # Only it needs DuckDB.

        return ParquetFile(path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _JSON_SUFFIXES or (suffix not in _TABLE_SUFFIXES and start[:1] in b"{["):
        return JsonLinesFile(path)
    return DelimitedFile(path)
