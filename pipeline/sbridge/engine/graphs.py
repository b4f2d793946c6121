"""A step of hundreds of small kernels, launched as one CUDA graph."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

log = logging.getLogger(__name__)

EAGER_STEPS = 2  # in which libraries set themselves up, which a graph cannot hold


def capture(step: Callable[[], None]) -> Callable[[], None]:
    """Record the step's kernels without running them, and return what launches them."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # simulators go on meanwhile
        step()
    return graph.replay


class Graphed:
    """`step(batch, *numbers)`, which keeps its shapes, works in place and reads nothing back.

    A graph holds addresses and constants, so every argument reaches it through a lasting tensor.
    `undo` forgets what a capture that failed has left in Python.
    """

    def __init__(self, step: Callable[..., None], undo: Callable[[], None]) -> None:
        self._step, self._undo, self._calls = step, undo, 0
        self._launch: Callable[[], None] = lambda: step(self._batch, *self._numbers)

    def __call__(self, batch: Any, *numbers: float) -> None:
        given = [leaf for leaf in tree_leaves(batch) if leaf is not None]
        if not self._calls:
            self._batch = tree_map_only(Tensor, torch.clone, batch)
            self._held = [leaf for leaf in tree_leaves(self._batch) if leaf is not None]
            self._numbers = [given[0].new_zeros(()) for _ in numbers]
        for kind in {each.dtype for each in given}:  # one launch for all of a kind
            ours, theirs = ([x for x in xs if x.dtype == kind] for xs in (self._held, given))
            torch._foreach_copy_(ours, theirs)
        for held, number in zip(self._numbers, numbers, strict=True):
            held.fill_(number)
        if self._calls == EAGER_STEPS:
            try:
                self._launch = capture(self._launch)
            except RuntimeError as error:
                self._undo()
                cause = str(error).strip().partition("\n")[0]
                log.warning("This round runs without a CUDA graph: %s", cause)
        self._calls += 1
        self._launch()
