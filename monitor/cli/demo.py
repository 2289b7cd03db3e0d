"""`sapma demo`"""

import os
import shlex
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from monitor.cli.options import DbOption
from monitor.cli.replay import run_jobs
from monitor.cli.stderr import say

_QUERY = "select raised_at, series, kind, score, summary from alarms order by score desc"


def demo(db: DbOption = "sqlite:///sapma-demo.db") -> None:
    """Generate three days of a service's traffic, and find what went wrong in it."""
    from monitor.demo.scenario import write_scenario
    from monitor.evaluation.report import evaluate_stored
    from monitor.service.clock import Clock
    from monitor.service.replay import Job
    from sinks.records import tie_break
    from sinks.terminal import SHORT_ID, print_alarms

    assert db is not None
    with TemporaryDirectory() as folder:
        scenario = write_scenario(Path(folder), Clock().now())
        say(f"Generated {scenario.event_count:,} checkout requests in three regions, with:")
        for chapter in scenario.story:
            say(f"  {chapter}")
        (result,) = run_jobs([Job(scenario.monitor, [scenario.events])], db)
        alarms = sorted(result.alarms, key=tie_break)
        print("\nAlarms, most important first:\n")
        print_alarms(alarms, "table")
        print("\nAgainst the known incidents (the outage is NO_DATA, which is not scored):\n")
        evaluate_stored(db, scenario.incidents)
    # Only a SQLite URL is safe to print: another may hold a password.
    file = db.removeprefix("sqlite:///") if db.startswith("sqlite:///") else None
    client, url = (
        (f"sqlite3 {shlex.quote(file)}", shlex.quote(db)) if file else ("psql URL -c", "URL")
    )
    print(f'\nIt is all in the database. Try:\n\n  {client} "{_QUERY}"')
    for alarm in alarms[:1]:
        print(f"  {shlex.quote(_command())} explain {alarm.id[:SHORT_ID]} --db {url}")


def _command() -> str:
    """How this program was reached, since `make demo` does not put it on the PATH."""
    program = Path(sys.argv[0])
    if shutil.which(program.name) == str(program):
        return program.name
    return os.path.relpath(program) if program.is_relative_to(Path.cwd()) else str(program)
