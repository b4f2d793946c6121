"""What a fit will do and what it will cost, as lines for people."""

from collections import Counter
from itertools import groupby

import torch
import yaml

from sbridge.data.names import listing
from sbridge.engine.memory import memory_lines
from sbridge.engine.model import Model
from sbridge.methods.checks import require_read
from sbridge.methods.lessons import Lesson
from sbridge.plan.problem import Problem
from sbridge.plan.rounds import Round
from sbridge.verbs.prepare import Prepared

COUNTED_ROWS = 32  # so that what is computed once a time hardly counts
SCALES = {
    "shared": "All features share one scale.",
    "robust": "All features share one scale, so sigma is in their units.",
    "columns": "Columns are standardised, so sigma is in column spreads.",
    "quantiles": "Each column is bridged by its ranks at each end, so sigma is in column spreads "
    "(--set scale=robust keeps their units).",
}


def introduce(prepared: Prepared) -> list[str]:
    """The data in use, and what was chosen from it, for a new fit. An idle setting is refused."""
    problem, recipe = prepared.problem, prepared.problem.recipe
    require_read(prepared.job.asked(), recipe)
    lines = list(dict.fromkeys(note for data in prepared.ends.values() for note in data.notes))
    sizes = " to ".join(f"{each['rows']} rows" for each in problem.inputs.values())
    noise = "noise to " * ("source" not in problem.inputs)
    shape = " x ".join(map(str, problem.schema.shape))
    lines.append(f"Fitting {recipe.method}: {noise}{sizes} of {shape} values.")
    if prepared.known:
        lines.append(f"{len(prepared.known['source'].values)} known pairs guide the rest.")
    lines.append(SCALES[recipe.scale])
    lines += _repairs(problem)
    if problem.frame.basis is not None:
        lines.append(
            f"The rows show {problem.bridged.width} directions, so those are bridged and each row "
            f"keeps its remainder (--set scale={recipe.scale} bridges all)."
        )
    if recipe.preset and prepared.job.preset is None:
        other = {"cpu": "gpu", "gpu": "cpu"}[recipe.preset]
        lines.append(f"Sized for the trainers' {recipe.preset.upper()} (or --set preset={other}).")
    if prepared.job.sigma is None and recipe.sigma > 0:
        lines.append(f"sigma = {recipe.sigma:g}, chosen from the data (--sigma sets it).")
    return lines


def _repairs(problem: Problem) -> list[str]:
    names, lines = problem.schema.columns or range(problem.schema.width), []
    curved = [str(names[j]) for j in problem.frame.target.curves]
    if curved and problem.recipe.scale == "robust":
        lines.append(f"Outliers or heavy tails are tamed in these columns: {listing(curved)}.")
    for end in problem.inputs:
        curves = problem.frame.end(end).curves.items()
        if codes := [f"{code:g} in {names[j]}" for j, curve in curves for code in curve.codes]:
            lines.append(f"Read as codes for a missing value in the {end}: {listing(codes)}.")
    return lines


def dry_run(prepared: Prepared) -> list[str]:
    """The whole recipe, the rounds, and the disk and arithmetic that they need."""
    problem, recipe = prepared.problem, prepared.problem.recipe
    rounds = problem.rounds([recipe.rounds])
    lines = [
        *introduce(prepared),
        "",
        yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False),
    ]
    for doing, group in groupby(rounds, _doing):
        versions = [each.version for each in group]
        lines.append(f"Rounds {versions[0]}-{versions[-1]}: {doing}.")
    if recipe.smoothing:
        lines.append("The rows' laws may yet change the first coupling, or make training needless.")

    training, simulating = arithmetic(problem)
    pairs = _pairs(rounds)
    weights = sum(parameter.numel() for parameter in Model(problem).parameters())
    pair_bytes = (4 if recipe.coupling.half else 8) * problem.bridged.width
    keep = len(rounds) if prepared.job.keep == "all" else prepared.job.keep
    live = {g for each in rounds[-keep - 2 :] for g in each.generations}
    disk = (
        4 * problem.bridged.width * sum(each["rows"] for each in problem.inputs.values())
        + pair_bytes * sum(g.shards * g.rows for g in live)
        + 16 * weights * (keep + 2)
    )
    return [
        *lines,
        f"Compute: {weights:,} weights; {training / 1e12:.3g} TFLOP to train and "
        f"{simulating / 1e12:.3g} TFLOP to simulate {pairs[True]:,} pairs.",
        f"Disk: about {disk / 1e6:,.0f} MB at the peak; {pair_bytes * pairs.total() / 1e6:,.0f} MB "
        "of couplings written in all.",
        *memory_lines(problem, prepared.job),
    ]


def arithmetic(problem: Problem) -> tuple[int, int]:
    """The floating-point operations in a fit's matrix products: to train, and to simulate."""
    from torch.utils.flop_counter import FlopCounterMode

    recipe, model, schema = problem.recipe, Model(problem), problem.bridged
    rounds, row = problem.rounds([recipe.rounds]), torch.zeros(COUNTED_ROWS, schema.width)
    condition = torch.zeros(COUNTED_ROWS, schema.condition_width)
    given = model.drift(model.directions[0]).given(condition if condition.numel() else None, row)
    with FlopCounterMode(display=False) as counter:
        given.residual(row, 0.5)
    flops = counter.get_total_flops() // COUNTED_ROWS
    samples = recipe.train.batch * sum(each.steps * len(each.lessons) for each in rounds)
    return 3 * flops * samples, flops * (recipe.sampler.steps + 1) * _pairs(rounds)[True]


def _pairs(rounds: list[Round]) -> Counter[bool]:
    """How many pairs the rounds read, by whether they are simulated."""
    pairs: Counter[bool] = Counter()
    for generation in {g for each in rounds for g in each.generations}:
        pairs[generation.version is not None] += generation.shards * generation.rows
    return pairs


def _doing(round_: Round) -> str:
    def fitted(lesson: Lesson) -> str:
        pairs = lesson.pairs
        kind = pairs.kind if pairs.version is None else f"{pairs.direction} simulated"
        return f"{lesson.direction} on {kind}{' and OT' * bool(lesson.pool)} pairs"

    return f"{round_.steps} steps, fitting {', and '.join(map(fitted, round_.lessons))}"
