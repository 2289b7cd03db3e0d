"""The filters of `where` and `when`."""

from datetime import date
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, StrictFloat, StrictInt, model_validator

from monitor.config.fields import Name, Section, listed


def _date_as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else value


Scalar = Annotated[StrictBool | StrictInt | StrictFloat | str, BeforeValidator(_date_as_text)]
Scalars = Annotated[list[Scalar], BeforeValidator(listed)]


class Condition(Section):
    """Tests on one field, all of which must hold."""

    eq: Scalar | None = None
    ne: Scalar | None = None
    in_: Scalars | None = Field(None, alias="in")
    not_in: Scalars | None = None
    gt: float | None = None
    gte: float | None = None
    lt: float | None = None
    lte: float | None = None
    exists: bool | None = None

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError('give a value or a test. To match null, write "{exists: false}".')
        return self


def _spelled_out(value: Any) -> Any:
    if isinstance(value, dict | Condition):
        return value
    return {"in" if isinstance(value, list) else "eq": value}


Filter = dict[Name, Annotated[Condition, BeforeValidator(_spelled_out)]]
