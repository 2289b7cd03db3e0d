"""The `model` section."""

from monitor.config.fields import Name, Topic
from monitor.config.windows import FieldRead, WindowSection


class Model(WindowSection):
    id: Name
    prediction: Name
    label: Name
    label_topic: Topic | None = None

    def reads(self) -> list[FieldRead]:
        return [
            FieldRead(self.id, "model.id", "id"),
            FieldRead(self.prediction, "model.prediction", "either"),
            FieldRead(self.label, "model.label", "either"),
        ]

    def definition(self) -> str:
        return self.model_dump_json(exclude={"label_topic"})
