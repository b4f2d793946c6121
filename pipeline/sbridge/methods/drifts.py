"""What a drift knows, and so which Gaussian bridge it starts from."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

End = tuple[Tensor, Tensor] | None  # a mean and the rows less it; None is standard normal noise
Base = tuple[End, End, Tensor | None]  # the start, the finish, and `GaussianBase.fit`'s carry


@dataclass(frozen=True)
class Form:
    """`base` takes the start, the finish, and whether they are paired."""

    base: Callable[[End, End, bool], Base]
    sees_origin: bool = False


def _given_origin(start: End, finish: End, paired: bool) -> Base:
    """The start is known, so what a regression on it explains of the finish is taken out."""
    if not (paired and start and finish):
        return start, finish, torch.zeros(())
    x0, (mean1, x1) = start[1], finish
    carry = (x0 * x1).sum(0) / ((x0 * x0).sum(0) + 1e-6 * len(x0))
    return start, (mean1, x1 - carry * x0), carry


MARKOV = Form(lambda start, finish, *_: (start, finish, None))
GIVEN_ORIGIN = Form(_given_origin, sees_origin=True)
FROM_NOISE = Form(lambda start, finish, *_: (None, finish, None))
