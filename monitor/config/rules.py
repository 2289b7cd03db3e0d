"""The rules that say which changes of a metric are worth an alarm."""

from dataclasses import dataclass
from math import isfinite
from typing import Annotated, Any, Self

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from monitor.config.fields import Section


@dataclass(frozen=True)
class Change:
    """In the metric's own units, or as a percentage of the expected value."""

    amount: float = 0.0
    percent: bool = False

    def around(self, expected: Any) -> Any:
        """
        >>> Change(5).around(-200), Change(5, percent=True).around(-200)
        (5, 10.0)
        """
        return abs(expected) * self.amount / 100 if self.percent else self.amount


def _change(value: Any) -> Change:
    text = str(value).strip()
    try:
        amount = float(text.removesuffix("%"))
    except ValueError:
        amount = -1
    if amount < 0 or not isfinite(amount):
        raise ValueError('give an amount of 0 or more, such as 20, or a percentage, such as "20%".')
    return Change(amount, text.endswith("%"))


def _written(change: Change) -> float | str:
    return f"{change.amount:.15g}%" if change.percent else change.amount


MinChange = Annotated[
    Change, PlainValidator(_change, json_schema_input_type=float | str), PlainSerializer(_written)
]


class Bounds(Section):
    """A value beyond these is an alarm, whatever is usual."""

    min: float | None = Field(None, description="In the metric's units.")
    max: float | None = Field(None, description="Likewise.")

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError('give "min", "max" or both.')
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError('"min" is above "max". Swap them.')
        return self
