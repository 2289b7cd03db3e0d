"""The answers for one series and time, laid out."""

from collections.abc import Iterator, Sequence

from msgspec.structs import asdict
from rich.console import NewLine, RenderableType
from rich.padding import Padding

from sinks.answers import Answer
from sinks.formats import Format, plain
from sinks.sql.circumstances import Circumstances
from sinks.terminal import SHORT_ID, clock, inert, pairs, print_records, show

Sheet = tuple[Circumstances, list[Answer]]  # of one monitor


def print_answers(sheets: Sequence[Sheet], format: Format) -> None:
    if format != Format.TABLE:
        records = (plain(asdict(answer)) for _, answers in sheets for answer in answers)
        print_records(Answer.__struct_fields__, records, format)
    else:
        show(*[part for sheet in sheets for part in (NewLine(), *_parts(*sheet))][1:])


def _parts(known: Circumstances, answers: list[Answer]) -> Iterator[RenderableType]:
    span = f"{clock(known.start)} to {clock(known.end)} UTC"
    yield pairs([("monitor", known.monitor), ("series", known.series), ("bucket", span)])
    for answer in answers:
        yield NewLine()
        yield inert(f"{answer.metric}: {answer.verdict.replace('_', ' ')}", "bold")
        yield Padding.indent(inert(answer.reason), 2)
    # People remember the time of an incident only roughly.
    if nearby := sorted(known.alarms, key=lambda alarm: alarm.raised_at):
        yield from (NewLine(), inert("Alarms around then (UTC)", "bold"))
        lines = ((a.id[:SHORT_ID], f"{clock(a.raised_at)}  {a.summary}") for a in nearby)
        yield Padding.indent(pairs(lines), 2)
