"""The `drift` section."""

from monitor.config.fields import Name
from monitor.config.windows import FieldRead, WindowSection


class Drift(WindowSection):
    fields: list[Name]

    def reads(self) -> list[FieldRead]:
        return [FieldRead(field, "drift.fields", "either") for field in self.fields]

    def definition(self) -> str:
        return self.model_dump_json()
