import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.monitor.service.streams import rows, stored_alarms

SAPMA = Path(sys.executable).with_name("sapma")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("a demo")


@pytest.fixture(scope="module")
def printed(folder):
    """What the second of two runs in one folder prints."""
    for _ in range(2):
        done = subprocess.run([SAPMA, "demo"], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def url(folder, printed):
    return f"sqlite:///{folder / 'sapma-demo.db'}"


def test_the_spike_and_the_shift_are_caught_in_each_run(url):
    assert rows(url, "select incidents, caught from evaluations") == [(2, 2), (2, 2)]


def test_the_outage_is_one_no_data_alarm(url):
    assert [alarm.kind for alarm in stored_alarms(url)].count("NO_DATA") == 1


@pytest.mark.parametrize("program", ["sqlite3", "explain"])
def test_the_printed_commands_work(folder, printed, url, program):
    if program == "sqlite3" and not shutil.which(program):
        pytest.skip("sqlite3 is not installed")
    (command,) = [line for line in printed.partition("Try:")[2].splitlines() if program in line]
    shown = subprocess.check_output(command, shell=True, cwd=folder, text=True)
    assert stored_alarms(url)[0].summary in " ".join(shown.split())
