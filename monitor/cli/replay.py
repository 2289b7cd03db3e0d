"""`sapma replay`"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.options import ConfigOption, DbOption, Format, FormatOption
from monitor.cli.stderr import progress, say
from monitor.errors import InputError

if TYPE_CHECKING:
    from monitor.evaluation.history import History
    from monitor.service.replay import Job, Replayed

_NO_CONFIG = "Without a config"


def replay(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="CSV, JSON Lines or Parquet.")
    ],
    config: ConfigOption = None,
    db: DbOption = None,
    as_arrived: Annotated[
        bool, typer.Option("--as-arrived", help="Keep the files' order, as Kafka would.")
    ] = False,
    format: FormatOption = Format.TABLE,
    time: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The time column.", rich_help_panel=_NO_CONFIG),
    ] = None,
    time_format: Annotated[
        str | None,
        typer.Option(
            metavar="PATTERN",
            help="Such as %d/%m/%Y %H:%M or epoch_ms.",
            rich_help_panel=_NO_CONFIG,
        ),
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="Of times with no offset.", rich_help_panel=_NO_CONFIG),
    ] = None,
    bucket: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Such as 5m.", rich_help_panel=_NO_CONFIG),
    ] = None,
) -> None:
    """Run the engine over files and print the alarms. Nothing is stored without --db."""
    from sinks.records import tie_break
    from sinks.terminal import print_alarms

    flags = {"time": time, "time_format": time_format, "timezone": timezone, "bucket": bucket}
    hints = {name: value for name, value in flags.items() if value is not None}
    results = run_jobs(plan_jobs(files, config, as_arrived, hints), db)
    print_alarms(sorted((a for result in results for a in result.alarms), key=tie_break), format)


def plan_jobs(
    files: Sequence[Path],
    config: Path | None,
    as_arrived: bool = False,
    hints: dict[str, str] | None = None,
) -> list["Job"]:
    from monitor.config.loading import load_config
    from monitor.service.replay import Job

    if config is None:
        return _inferred_jobs(files, as_arrived, hints or {})
    for name in hints or ():
        flag = name.replace("_", "-")
        raise InputError(f'--{flag} is for files with no config. Set "{name}" in {config} instead.')
    return [Job(monitor, files, as_arrived) for monitor in load_config(config).monitors]


def replay_histories(
    jobs: Sequence["Job"], db: str | None = None, keep_buckets: bool = True
) -> list["History"]:
    from monitor.evaluation.history import History

    histories = [History.empty(job.monitor.name, job.monitor.settings()) for job in jobs]
    if keep_buckets:
        jobs = [replace(job, on_buckets=h.tape.add) for job, h in zip(jobs, histories, strict=True)]
    return [
        replace(history, alarms=run.alarms, spans=run.spans)
        for history, run in zip(histories, run_jobs(jobs, db), strict=True)
    ]


def run_jobs(jobs: Sequence["Job"], db: str | None) -> list["Replayed"]:
    from monitor.service import replay as service
    from monitor.service.clock import Clock
    from monitor.service.delays import advice
    from sinks.records import describe_totals

    with progress("Replaying") as on_progress:
        results = service.replay(jobs, db, Clock().now(), on_progress)
    for result in results:
        if reject := result.first_reject:
            say(
                f"{result.monitor.name}: {describe_totals(result.totals)}. "
                f"The first not counted: {reject.position}: {reject.reason}"
            )
        if on_lateness := advice(result.totals, result.delays):
            say(f"{result.monitor.name}: {on_lateness}")
        if (model := result.monitor.model) and not result.has_labels:
            say(
                f"{result.monitor.name}: no prediction was joined with a label. If there are "
                f'labels, check model.label ("{model.label}") and model.id ("{model.id}").'
            )
    totals = sum((result.totals for result in results), Counter[str]())
    series, alarms = (sum(len(r.spans) for r in results), sum(len(r.alarms) for r in results))
    found = f"{alarms:,} alarm{'s' * (alarms != 1)}"
    say(f"Replayed {describe_totals(totals)} in {series:,} series: {found}.")
    return results


def _inferred_jobs(files: Sequence[Path], as_arrived: bool, hints: dict[str, str]) -> list["Job"]:
    from monitor.service.replay import Job
    from monitor.sources.inference import infer_monitor

    jobs: dict[str, Job] = {}
    for path in files:
        inferred = infer_monitor(path, **hints)
        if twin := jobs.get(name := inferred.monitor.name):
            raise InputError(
                f'{twin.files[0]} and {path} would both be the series "{name}". '
                "Rename one, or give a --config to read them as one stream."
            )
        say(inferred.description)
        jobs[name] = Job(inferred.monitor, [path], as_arrived)
    return list(jobs.values())
