"""The `relations` section."""

from monitor.config.fields import Name
from monitor.config.windows import FieldRead, WindowSection


class Relations(WindowSection):
    source: Name
    target: Name

    def reads(self) -> list[FieldRead]:
        return [
            FieldRead(self.source, "relations.source", "word"),
            FieldRead(self.target, "relations.target", "word"),
        ]

    def definition(self) -> str:
        return self.model_dump_json()
