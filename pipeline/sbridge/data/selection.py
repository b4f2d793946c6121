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
TEXT_OPTIONS = ("delimiter", "decimal", "header", "encoding")
FORMAT_OPTIONS = ("rep", "size", "crop", *TEXT_OPTIONS)  # each means something to some formats only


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
    order: Names = ()
    control: Time | None = None
    within: Names = ()
    descriptors: Names = ()
    weights: str | None = None
    key: str | None = None
    drop_incomplete: bool = False
    size: int | None = Field(default=None, ge=1, le=4096)
    crop: int | None = Field(default=None, ge=1, le=4096)

    # These settle a CSV file that is ambiguous. Unset, they are worked out from the file.
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    encoding: str | None = None

    def grouping(self) -> tuple[str, ...]:
        """The columns of `by`, of which there may be several if there is a control."""
        return _split(self.by) if self.control is not None else tuple(filter(None, [self.by]))

    def annotations(self) -> list[str]:
        """The columns that describe rows, and so are no features."""
        named = (*self.grouping(), *self.within, *filter(None, (self.key, self.weights)))
        return [qualified(name)[0] for name in named]


def qualified(name: str) -> tuple[str, str | None]:
    """A column's name, and what is said of it after a colon, as in "dose:number"."""
    column, colon, word = name.rpartition(":")
    return (column, word) if colon and word in ("label", "number", "source") else (name, None)


class Covariate(BaseModel):
    """One column of a condition: a label if it has `classes`, and else a number.

    `vectors` describe the classes, of which the fit saw only `seen`, in place of a one-hot code.
    `span` is a number's range in the fit. A dose has `knots`, for each treatment or for all.
    They are the very doses if it is `tried`, and then the controls may have one too, `origin`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    classes: tuple[str, ...] | None = None
    vectors: tuple[tuple[float, ...], ...] | None = None
    seen: tuple[str, ...] | None = None
    span: tuple[float, float] | None = None
    knots: tuple[tuple[float, ...], ...] | None = None
    tried: bool = False
    origin: float | None = None


class Schema(BaseModel):
    """The form of one row.

    A "table" has named columns that may be in unlike units; an "embedding" has one unit.
    `classes` is set when the condition is a label, in the order of its one-hot code. Any
    other condition that comes from columns has `covariates`, the first `treated` of which say
    what was done to the controls.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["array", "table", "embedding", "image"]
    shape: tuple[int, ...]
    columns: tuple[str, ...] | None = None
    rep: str | None = None
    within: tuple[str, ...] = ()
    classes: tuple[str, ...] | None = None
    condition_width: int = 0
    covariates: tuple[Covariate, ...] = ()
    treated: int = 0
    resized: bool = False  # whether images came in other sizes
    cropped: bool = False  # whether they are parts of larger ones

    @property
    def width(self) -> int:
        """How many numbers a row holds."""
        return math.prod(self.shape)
