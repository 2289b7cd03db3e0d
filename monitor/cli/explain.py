"""`sapma explain`"""

from typing import Annotated

import typer

from monitor.cli.options import DEFAULT_DB, DbOption, Format, FormatOption


def explain(
    alarm_id: Annotated[
        str, typer.Argument(metavar="ALARM_ID", help="From `sapma alarms`. Its start is enough.")
    ],
    db: DbOption = DEFAULT_DB,
    format: FormatOption = Format.TABLE,
) -> None:
    """Say why an alarm was raised, from what was stored."""
    from sinks.explanation import print_explanation
    from sinks.sql.database import Database
    from sinks.sql.queries import buckets_near, find_alarm, settings_by_hash

    with Database.open(db or DEFAULT_DB, create=False) as database:
        alarm = find_alarm(database, alarm_id)
        settings = settings_by_hash(database, alarm.config_hash)
        buckets = buckets_near(database, alarm, settings)
    print_explanation(alarm, buckets, settings, format)
