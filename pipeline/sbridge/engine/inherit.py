"""Start a run from another run's weights or cached couplings. The other run is only read."""

from collections.abc import Iterator

from sbridge.core.direction import Direction
from sbridge.engine.model import AVERAGE, Model
from sbridge.errors import InputError
from sbridge.plan.problem import Problem
from sbridge.settings import flatten
from sbridge.storage.run import Run

NEWEST = 4  # generations a direction; older ones come from weights that were worse
SHAPE_THE_WEIGHTS = ("sigma", "reference.", "network.", "train.reverse")


def require_inheritable(problem: Problem) -> None:
    """Refuse a run to start from that is about something else, or has nothing to give."""
    init = problem.recipe.init
    if init.couplings:
        parent = _parent(problem, "init.couplings", init.couplings, ("sigma", "reference."))
        if not problem.method.sampler.has_path or not any(_newest(parent, None)):
            raise InputError(
                f"init.couplings needs simulated couplings and a method that trains on pairs, but "
                f"{parent.location} has none cached or {problem.recipe.method} cannot use them. "
                "Name a run of bm2, imf or another method that iterates. One that a closed form "
                "fitted simulates only once it is resumed with more --rounds."
            )
    if init.weights:
        parent = _parent(problem, "init.weights", init.weights, SHAPE_THE_WEIGHTS)
        if not parent.version():
            raise InputError(f"init.weights is {parent.location}, which has not finished a round.")


def _parent(problem: Problem, setting: str, location: str, shared: tuple[str, ...]) -> Run:
    parent = Run.open(location)
    theirs = Problem.from_header(parent.header)
    before, after = (flatten(each.recipe.model_dump(mode="json")) for each in (theirs, problem))
    changes = [
        f"its {key} is {before[key]}, not {after[key]}"
        for key in after
        if key.startswith((*shared, "scale", "latent")) and before[key] != after[key]
    ]
    prints = [{end: x["fingerprint"] for end, x in p.inputs.items()} for p in (theirs, problem)]
    if prints[0] != prints[1]:
        changes = ["it was fitted to other rows"]
    elif setting == "init.weights" and theirs.method.drift != problem.method.drift:
        changes.append(f"the weights of {theirs.recipe.method} mean something else")
    if changes:
        raise InputError(f"{setting} cannot be {parent.location}: {'; '.join(changes)}.")
    return parent


def inherited_model(problem: Problem, location: str) -> Model:
    parent = Run.open(location)
    return Model(problem).load(parent.tensors(parent.version() or 0, AVERAGE))


def _newest(parent: Run, direction: Direction | None) -> Iterator[tuple[str, int]]:
    """The shards that are still cached of a direction's last simulations, or of either's."""
    names = [name for name in parent.shards.cached() if f"-simulated-{direction or ''}" in name]
    for name in names[-NEWEST:]:
        yield from ((name, index) for index in parent.shards.committed(name))


def copy_couplings(run: Run, location: str) -> None:
    """Copy them in, like the inputs, so that the other run may be pruned or deleted."""
    parent = Run.open(location)
    for direction in Direction:
        shards = list(_newest(parent, direction)) or list(_newest(parent, None))
        for index, shard in enumerate(shards):
            run.shards.write(f"data-pairs-{direction}", index, parent.shards.read(*shard), {})
        run.note(f"inherited-{direction}", {"shards": len(shards)})
