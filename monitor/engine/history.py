"""Which buckets belong to a metric as it is defined today."""

from msgspec import Struct

from monitor.engine.watermarks import NEVER


class History(Struct, frozen=True):
    first_bucket: int = NEVER  # Stored rows before it were made under another definition.
    # Open when the definition changed, so some of their events are gone. They get no value.
    incomplete: list[int] = []
