"""Translating at default settings, against 200 float32 Euler steps on the same network."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from sbridge.benchmarks.accuracy import Options, samples
from sbridge.benchmarks.floors import Row, best_seconds
from sbridge.benchmarks.problems import Mixture, Product
from sbridge.benchmarks.scoring import conditional_error
from sbridge.core.direction import Direction
from sbridge.core.randomness import normal_like, torch_stream
from sbridge.engine.hardware import side_by_side
from sbridge.engine.model import Model
from sbridge.engine.transport import piece_rows
from sbridge.verbs.fit import fit

STEPS, ROUNDS, TIMED_ROWS = 200, 6, 32_768
CPU = torch.device("cpu")


def euler(options: Options) -> Iterator[Row]:
    """Both run on the CPU, in pieces of the same size on the same cores."""
    seed = options.seeds[0]
    for problem in (Product(16, 0.05, seed), Mixture(64, 1.0, seed), Mixture(16, 10.0, seed)):
        source, target = samples(problem, seed, options.rows)
        bridge = fit(source, target, sigma=math.sqrt(problem.eps), rounds=ROUNDS, device="cpu")
        plain = partial(_translate, Model(bridge.problem).load(bridge.tensors))
        ours, theirs = (
            best_seconds(partial(move, source[:TIMED_ROWS]), 2)
            for move in (bridge.translate, plain)
        )
        yield {
            "problem": problem.name,
            "d": problem.d,
            "eps": problem.eps,
            "seconds": ours,
            "euler_seconds": theirs,
            "speedup": theirs / ours,
            "cbw_uvp": conditional_error(problem, bridge.translate),
            "euler_cbw_uvp": conditional_error(problem, plain),
        }


def _translate(model: Model, rows: np.ndarray) -> np.ndarray:
    frame, spread = model.problem.frame, math.sqrt(model.problem.interpolant.eps / STEPS)
    pieces = torch.tensor(frame.end("source").enter(rows), dtype=torch.float32).split(
        piece_rows(CPU, rows.shape[1])
    )

    @torch.inference_mode()
    def carried(piece: int) -> torch.Tensor:
        x, stream = pieces[piece], torch_stream(CPU, piece)
        drift = model.drift(Direction.FORWARD).given(None, x)
        for step in range(STEPS):
            x = x + drift(x, step / STEPS) / STEPS + spread * normal_like(x, stream)
        return x

    return frame.end("target").leave(torch.cat(side_by_side(carried, len(pieces), CPU)).numpy())
