"""Logs and progress. Both go to standard error, so that standard output holds only records."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PLAIN_PROGRESS_SECONDS = 10


class _Handler(logging.Handler):
    def __init__(self, timed: bool) -> None:
        super().__init__()
        self._timed = timed
        self._told: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        """aiokafka logs every retry. Only why a connection failed is not in its exceptions."""
        if not record.name.startswith("aiokafka"):
            return True
        message = record.getMessage()
        if is_news := message.startswith("Unable connect") and message not in self._told:
            self._told.add(message)
        return is_news

    def emit(self, record: logging.LogRecord) -> None:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        say(
            f"{stamp} {record.levelname} {record.getMessage()}"
            if self._timed
            else record.getMessage()
        )


def say(text: str) -> None:
    """One line, in which users' text cannot start another or steer the terminal."""
    from sinks.terminal import inert

    print(inert(text).plain, file=sys.stderr, flush=True)


def log_to_stderr(timed: bool = False) -> None:
    logging.basicConfig(handlers=[_Handler(timed)], level=logging.WARNING, force=True)
    for package in ("monitor", "detectors", "sinks"):
        logging.getLogger(package).setLevel(logging.INFO)


@contextmanager
def progress(work: str, is_watched: bool = True) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share done: a bar on a terminal, else a rare line."""
    if not is_watched:
        yield lambda share: None
        return
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(work, total=1)
            yield lambda share: bar.update(task, completed=share)
        return
    told_at = time.monotonic()

    def tell(share: float) -> None:
        nonlocal told_at
        if time.monotonic() - told_at >= _PLAIN_PROGRESS_SECONDS:
            told_at = time.monotonic()
            say(f"{work}: {share:.0%}")

    yield tell
