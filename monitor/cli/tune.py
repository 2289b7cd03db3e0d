"""`sapma tune`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.options import ConfigOption, Format, FormatOption, MonitorOption
from monitor.cli.replay import plan_jobs
from monitor.cli.stderr import progress, say
from monitor.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from monitor.evaluation.tuning.budget import Budget
    from monitor.service.replay import Job
    from sinks.tunings import Tuning


def tune(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The history to tune on.")],
    budget: Annotated[
        str,
        typer.Option(
            metavar="N/PERIOD", help="Alarms for each monitor, such as 5/week, 1/day or 3/12h."
        ),
    ],
    config: ConfigOption = None,
    monitor: MonitorOption = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Find the sensitivity that meets an alarm budget, and what it still catches."""
    from monitor.evaluation.tuning.budget import parse_budget
    from sinks.tunings import print_tunings

    allowed = parse_budget(budget)
    jobs = plan_jobs(files, config)
    names = [job.monitor.name for job in jobs]
    if monitor is not None and monitor not in names:
        raise InputError(f'--monitor: none is named "{monitor}". {did_you_mean(monitor, names)}')
    chosen = [job for job in jobs if monitor in (None, job.monitor.name)]
    if bare := [f'"{job.monitor.name}"' for job in chosen if not job.monitor.metrics]:
        said = f"Only metrics can be tuned, and there are none in {', '.join(bare)}."
        if len(bare) == len(chosen):
            raise InputError(f"{said} To try other settings, use `sapma compare`.")
        say(said)
    print_tunings([_tuned(job, allowed) for job in chosen if job.monitor.metrics], format)


def _tuned(job: "Job", budget: "Budget") -> "Tuning":
    from monitor.evaluation.tuning.recording import record
    from monitor.evaluation.tuning.tune import tune
    from monitor.service.clock import Clock
    from monitor.service.replay import FAR_FUTURE
    from monitor.sources.files import read_files

    latest = Clock().now() + FAR_FUTURE
    with progress("Reading") as on_progress:
        batches = read_files(job.files, job.monitor, latest=latest, on_progress=on_progress)
        recording = record(job.monitor, batches, say)
    with progress("Tuning") as on_progress:
        return tune(recording, budget, on_progress)
