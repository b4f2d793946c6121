"""Recipes that cannot give what their method promises, and settings that nothing would read."""

from collections.abc import Iterable
from typing import Any

from sbridge.errors import Faults, InputError, refuse_first
from sbridge.methods.couplings import GUIDED, INDEPENDENT, OT, PAIRED, REFERENCE
from sbridge.methods.networks import NETWORKS, Spec, network_named
from sbridge.methods.recipe import Recipe
from sbridge.methods.table import METHODS, Method, first_coupling, method_named


def require_sound(spec: Spec, from_noise: bool) -> None:
    recipe, method = spec.recipe, method_named(spec.recipe.method)
    refuse_first(_coupling_faults(recipe, method, from_noise))
    refuse_first(_noise_faults(recipe, method))
    refuse_first(_training_faults(recipe, method))
    refuse_first(network_named(recipe.network.kind).faults(spec))


def require_read(asked: Iterable[str], recipe: Recipe) -> None:
    """Refuse a setting that would change nothing. Each part of a method lists what it reads."""
    method, network = method_named(recipe.method), network_named(recipe.network.kind)
    coupling, reference = recipe.coupling, recipe.reference
    iterating = coupling.warmup < 1
    read = _reads(method, method.sampler, first_coupling(recipe), network)
    if method.schedule.lessons:
        read |= _reads(method.schedule) if iterating else {"coupling.warmup"}
        if coupling.start == OT.name or (coupling.anchor and iterating):
            read |= {"coupling.block", "coupling.pool"}
    if method.sampler.has_path:
        read |= {"reference.kind", "reference.schedule"}
        read |= {"reference.rate"} if reference.kind in ("ve", "vp", "ou") else set()
    optional = {"coupling.pool", "reference.kind", "reference.schedule", "reference.rate"}
    for each in METHODS.values():
        optional |= _reads(each, each.schedule, each.sampler, *each.starts, *NETWORKS.values())
    if idle := sorted(optional.intersection(asked) - read):
        raise InputError(
            f"{recipe.method} does not read {', '.join(idle)} in this fit, so leave it out. "
            "docs/methods.md says what reads each setting."
        )


def _reads(*parts: Any) -> set[str]:
    return {key for part in parts for key in part.reads}


def _coupling_faults(recipe: Recipe, method: Method, from_noise: bool) -> Faults:
    name, start = recipe.method, recipe.coupling.start
    starts = [each.name for each in method.starts]
    needs_rows = start in (PAIRED.name, GUIDED.name) or method.sampler.needs_rows
    return {
        f"{name} needs rows at both ends here, but the source is gaussian. To generate, use bm2, "
        "bridge-matching or diffusion, with no pairs.": from_noise and needs_rows,
        f"{name} learns from known pairs. Give rows in matching order with --paired, or name "
        "the column that matches them with --key.": start == PAIRED.name and not recipe.paired,
        f"{name} reproduces the pairs that it is given, and there are none. Add --paired or --key, "
        "or use bm2.": start == INDEPENDENT.name and method.drift.sees_origin,
        f"{name} does not take fully paired rows. Leave out --paired and --key, or use "
        "bridge-matching, augmented, i2sb or ddbm.": recipe.paired and PAIRED not in method.starts,
        f"coupling.start is {start}, which would ignore the pairs. Leave it out, or leave out "
        "--paired and --key.": recipe.paired and start != PAIRED.name,
        f"coupling.start cannot be {start} with {name}. Choose from: {', '.join(starts)}.": start
        not in starts,
    }


def _noise_faults(recipe: Recipe, method: Method) -> Faults:
    name, reference = recipe.method, recipe.reference
    return {
        f"sigma is 0, but {name} needs noise. Set it above 0, or use rectified-flow or "
        "ot-cfm.": method.noise is True and recipe.sigma == 0,
        f"sigma is {recipe.sigma:g}, but {name} has no such noise. Leave it out, or use "
        "bridge-matching or sf2m.": method.noise is False and recipe.sigma > 0,
        "reference.kind is trigonometric, which fixes the path, so reference.schedule would do "
        "nothing. Set one of them.": reference.kind == "trigonometric"
        and reference.schedule != (1,),
    }


def _training_faults(recipe: Recipe, method: Method) -> Faults:
    name, train = recipe.method, recipe.train
    both_ways = method.schedule.coupled or method.sampler.both_ways
    return {
        f"Every round is a warm-up, so {name} would never train the forward direction. Raise "
        "--rounds, or lower coupling.warmup.": recipe.coupling.start == REFERENCE.name
        and recipe.warm_rounds(recipe.rounds) >= recipe.rounds,
        "smoothing would part rows from their partners. Leave it out.": recipe.paired
        and recipe.smoothing > 0,
        f"train.reverse is off, but {name} needs both directions.": both_ways and not train.reverse,
        f"train.batch is {train.batch}, which train.accumulate = {train.accumulate} does not "
        "divide.": train.batch % train.accumulate > 0,
    }
