import json
import sys

import pytest

from monitor.cli.app import main
from sinks.sql.database import Database
from sinks.sql.replays import replacing
from tests.sinks.samples import SETTINGS


class Command:
    """`sapma`, run in this process against the test's database."""

    def __init__(self, url, capsys, monkeypatch):
        self.url, self._capsys, self._monkeypatch = url, capsys, monkeypatch
        monkeypatch.setenv("COLUMNS", "80")

    def store(self, changes, monitor="shop"):
        with (
            Database.open(self.url) as database,
            replacing(database, [(monitor, "c1", SETTINGS)]) as writer,
        ):
            writer.write(monitor, changes)

    def __call__(self, *arguments, exits=0):
        self._monkeypatch.setattr(sys, "argv", ["sapma", *map(str, arguments), "--db", self.url])
        with pytest.raises(SystemExit) as stop:
            main()
        said = self._capsys.readouterr()
        assert stop.value.code == exits, said.err
        return said

    def records(self, *arguments):
        return [json.loads(line) for line in self(*arguments, "--format", "jsonl").out.splitlines()]


@pytest.fixture
def command(database_url, capsys, monkeypatch):
    return Command(database_url, capsys, monkeypatch)
