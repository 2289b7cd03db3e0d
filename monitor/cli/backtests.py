"""What `replay`, `evaluate`, `compare` and `tune` share: planning jobs, and running them."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.options import read_moment
from monitor.cli.stderr import progress, say
from monitor.errors import InputError
from monitor.service.clock import Clock
from monitor.service.pool import ALONE, Pool

if TYPE_CHECKING:
    from monitor.evaluation.history import History
    from monitor.service.job import Job
    from monitor.service.replay import Listener
    from monitor.service.replayed import Replayed

_TOPIC, _PARALLEL = "From the topic, in place of files", "In parallel"

FilesArgument = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[FILE]...", help='CSV, JSON Lines or Parquet; "-" is standard input.'),
]
FromOption = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="WHEN", help='An event time, or "7d" ago.', rich_help_panel=_TOPIC
    ),
]
ToOption = Annotated[
    str | None,
    typer.Option("--to", metavar="WHEN", help="By default its end.", rich_help_panel=_TOPIC),
]
JobsOption = Annotated[
    int | None,
    typer.Option(
        "--jobs", min=1, max=1024, metavar="N", help="Use N processes.", rich_help_panel=_PARALLEL
    ),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(
        "--scheduler", metavar="ADDRESS", help="Use this Dask cluster.", rich_help_panel=_PARALLEL
    ),
]


@dataclass(frozen=True)
class Input:
    """What the command line says is to be read."""

    files: Sequence[Path] | None
    since: str | None = None
    until: str | None = None
    scheduler: str | None = None
    as_arrived: bool = False
    hints: dict[str, str] = field(default_factory=dict)  # for files with no config

    def jobs(self, config: Path | None) -> list["Job"]:
        from monitor.config.loading import load_config
        from monitor.service.job import Job

        if bool(self.files) == (self.since is not None) or (self.files and self.until):
            raise InputError("Name the files to read, or else give --config and --from.")
        # A cluster's workers have a working folder of their own.
        files = [path.absolute() if self.scheduler else path for path in self.files or ()]
        if config is None:
            return self._inferred(files)
        for name in self.hints:
            flag = name.replace("_", "-")
            raise InputError(f'--{flag} is for files with no config. Set "{name}" in {config}.')
        if not files:
            return self._of_topics(config)
        return [Job(monitor, files, self.as_arrived) for monitor in load_config(config).monitors]

    def _of_topics(self, path: Path) -> list["Job"]:
        from monitor.config.loading import load_live_config
        from monitor.service.job import Job, TopicSpan

        config, now, jobs = load_live_config(path), Clock().now(), []
        for monitor in config.monitors:
            since = read_moment("--from", self.since or "", now, monitor.timezone)
            until = 2**62
            if self.until is not None:
                until = read_moment("--to", self.until, now, monitor.timezone)
            if until <= since:
                raise InputError("--to must be later than --from.")
            jobs.append(Job(monitor, TopicSpan(config.kafka, since, until)))
        return jobs

    def _inferred(self, files: Sequence[Path]) -> list["Job"]:
        from monitor.service.job import Job
        from monitor.sources.inference import infer_monitor

        if not files:
            raise InputError("--from reads a topic, so it needs a --config that names one.")
        jobs, paths = [], dict[str, Path]()
        for path in files:
            inferred = infer_monitor(path, **self.hints)
            if twin := paths.get(name := inferred.monitor.name):
                raise InputError(
                    f'{twin} and {path} would both be the series "{name}". '
                    "Rename one, or give a --config to read them as one stream."
                )
            say(inferred.description)
            paths[name] = path
            jobs.append(Job(inferred.monitor, [path], self.as_arrived))
        return jobs


def replay_histories(
    sides: Sequence[Sequence["Job"]],
    db: str | None = None,
    keep_buckets: bool = True,
    pool: Pool = ALONE,
) -> list[list["History"]]:
    """All sides run together, and each has a summary of its own."""
    from monitor.evaluation.history import History
    from sinks.records import Changes

    jobs = [job for side in sides for job in side]
    empty = [History.empty(job.monitor.name, job.monitor.settings()) for job in jobs]

    def keep(at: int, changes: Changes) -> None:
        for rows in changes.buckets:
            empty[at].tape.add(rows)

    runs = zip(empty, _replay(jobs, db, keep if keep_buckets else None, pool), strict=True)
    histories = []
    for side in sides:
        own = [next(runs) for _ in side]
        summarize([run for _, run in own])
        histories.append([replace(it, alarms=run.alarms, spans=run.spans) for it, run in own])
    return histories


@contextmanager
def reporting(report: Path | None, db: str | None) -> Iterator[tuple[str | None, list["Replayed"]]]:
    """Gives the database to replay into, and a list for the results that the report is of."""
    if report and (report.is_dir() or not os.access(report.parent, os.W_OK)):
        raise InputError(f"--report: cannot write {report}. Name a file in a folder that exists.")
    with TemporaryDirectory() as folder:
        results: list[Replayed] = []
        db = db or (f"sqlite:///{folder}/report.db" if report else None)
        yield db, results
        if report and db:
            from monitor.web.report import write_report

            with progress("Drawing") as on_progress:
                write_report(report, results, db, on_progress)
            say(f"Wrote {report}. Open it in a browser.")


def run_jobs(jobs: Sequence["Job"], db: str | None, pool: Pool = ALONE) -> list["Replayed"]:
    summarize(results := _replay(jobs, db, None, pool))
    return results


def _replay(
    jobs: Sequence["Job"], db: str | None, listener: "Listener | None", pool: Pool
) -> list["Replayed"]:
    from monitor.service.replay import replay

    with progress("Replaying") as on_progress:
        return replay(jobs, db, Clock().now(), on_progress, listener, pool)


def summarize(results: Sequence["Replayed"], verb: str = "Replayed") -> None:
    from sinks.records import describe_totals

    for result in results:
        for warning in result.warnings():
            say(warning)
    totals = sum((result.totals for result in results), Counter[str]())
    series, alarms = (sum(len(r.spans) for r in results), sum(len(r.alarms) for r in results))
    found = f"{alarms:,} alarm{'s' * (alarms != 1)}"
    say(f"{verb} {describe_totals(totals)} in {series:,} series: {found}.")
