"""What the user asks of a file, and what a fitted model remembers of it."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return tuple(name.strip() for name in value.split(",") if name.strip())
    return () if value is None else value


Names = Annotated[tuple[str, ...], BeforeValidator(_split)]
Time = int | float | str


def is_spatial(shape: Sequence[int]) -> bool:
    """Whether rows are images or fields (channels, height, width). A channel is one feature."""
    return len(shape) == 3


class Selection(BaseModel):
    """Which rows and columns of an input to use. Lists of names may be comma-separated text."""

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True)

    columns: Names = ()
    ignore: Names = ()
    rep: str | None = None
    by: str | None = None
    start: Time | None = Field(default=None, alias="from")
    end: Time | None = Field(default=None, alias="to")
    within: Names = ()
    key: str | None = None
    drop_incomplete: bool = False
    size: int | None = Field(default=None, ge=1, le=4096)

    # These settle a CSV file that is ambiguous. Unset, they are worked out from the file.
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    encoding: str | None = None


class Schema(BaseModel):
    """The form of one row.

    A "table" has named columns that may be in unlike units; an "embedding" has one unit.
    `classes` is set when the condition is a label, in the order of its one-hot code.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["array", "table", "embedding", "image"]
    shape: tuple[int, ...]
    columns: tuple[str, ...] | None = None
    rep: str | None = None
    within: tuple[str, ...] = ()
    classes: tuple[str, ...] | None = None
    condition_width: int = 0

    @property
    def width(self) -> int:
        """How many numbers a row holds."""
        return math.prod(self.shape)
