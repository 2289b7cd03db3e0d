"""The filters of `where` and `when`."""

from datetime import date
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, StrictFloat, StrictInt, model_validator

from monitor.config.fields import Listed, Name, Section


def _date_as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else value


Scalar = Annotated[StrictBool | StrictInt | StrictFloat | str, BeforeValidator(_date_as_text)]


class Condition(Section):
    """A filter's tests on one field. A bare value means `eq`, and a list `in`."""

    eq: Scalar | None = Field(None, description="Equal to.")
    ne: Scalar | None = Field(None, description="Present, and not equal to.")
    in_: Listed[Scalar] | None = Field(None, alias="in", description="One of.")
    not_in: Listed[Scalar] | None = Field(None, description="Present, and none of.")
    gt: float | None = Field(None, description="Above.")
    gte: float | None = Field(None, description="At least.")
    lt: float | None = Field(None, description="Below.")
    lte: float | None = Field(None, description="At most.")
    exists: bool | None = Field(None, description="Whether it has a value other than null.")

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError('give a value or a test. To match null, write "{exists: false}".')
        return self


def _spelled_out(value: Any) -> Any:
    if isinstance(value, dict | Condition):
        return value
    return {"in" if isinstance(value, list) else "eq": value}


_AS_WRITTEN = BeforeValidator(_spelled_out, json_schema_input_type=Condition | Listed[Scalar])
Filter = dict[Name, Annotated[Condition, _AS_WRITTEN]]
