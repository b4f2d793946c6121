"""A finished run's verdict in words, from the numbers in its last record."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sbridge.storage.run import Run

MATCHED, MISSED, UNSURE = "matched", "missed", "too few rows to tell"
SHARP, BLUNT = 0.1, 0.25  # pass marks under which any pass counts, and over which none does
COPIES, SHUFFLED = 0.5, 1.15  # the least nearness, and the most error over that of shuffled pairs
PROGRESS = 0.85  # of the miss before an extension, under which another is worth trying


class Findings(NamedTuple):
    """`verdict` is None for a run that an earlier release finished."""

    verdict: str | None
    findings: list[str]
    warnings: list[str]


def worst(verdicts: list[str | None]) -> str | None:
    return min(verdicts, key=[MISSED, None, UNSURE, MATCHED].index, default=None)


def findings(run: Run, record: Mapping[str, Any]) -> Findings:
    verdicts: list[str | None] = []
    lines, warnings = [], []
    for way, end in (("forward", "target"), ("backward", "source")):
        if found := _numbers(record, way):
            faults = list(_faults(run, found, way, end))
            gained = found.get("miss_unmoved", 2) > 1 or found.get("pair_error", 1) < 1 / 2
            telling = found["mark"] < (BLUNT if gained else SHARP)
            verdicts.append(MISSED if faults else MATCHED if telling else UNSURE)
            lines.append(f"To the {end}: {verdicts[-1]}. {' '.join(_remarks(found))}".strip())
            warnings += faults
    return Findings(worst(verdicts), lines, warnings)


def _numbers(record: Mapping[str, Any], way: str) -> dict[str, float]:
    prefix = f"verdict/{way}/"
    return {k.removeprefix(prefix): v for k, v in record["metrics"].items() if k.startswith(prefix)}


def _faults(run: Run, found: Mapping[str, float], way: str, end: str) -> Iterator[str]:
    if found["miss"] > 1:
        where, size = _column(run, found["miss_column"]), f"{found['miss']:.2g} times the pass mark"
        yield f"The fit misses the {end} in {where}, by {size}. {_advice(run, found, way)}".strip()
    if found.get("erased_column", -1) >= 0:
        yield (
            f"Results at the {end} forget their inputs in {_column(run, found['erased_column'])}. "
            "Try --set scale=quantiles, or a lower --sigma."
        )
    if found.get("straightened_column", -1) >= 0:
        where = _column(run, found["straightened_column"])
        yield f"Results at the {end} miss a curved relation in {where}."
    if found.get("nearness", 1) < COPIES:
        yield f"Results lie on the {end}'s training rows. Fit with fewer rounds or more rows."
    if found.get("pair_error", 0) - 2 * found.get("pair_noise", 0) > SHUFFLED:
        advice = " Try --method augmented." * (run.header["recipe"]["method"] != "augmented")
        yield f"Results miss their pairs at the {end} by more than chance.{advice}"


def _column(run: Run, index: float) -> str:
    schema = run.header["schema"]
    if schema["kind"] == "image" or run.header["recipe"]["network"]["kind"] == "unet":
        return "brightness, contrast or roughness"
    if not 0 <= index < schema["shape"][0] or run.header["frame"].get("basis"):
        return "the rows as a whole"
    return f"column {schema['columns'][int(index)]!r}" if schema["columns"] else f"column {index:g}"


def _advice(run: Run, found: Mapping[str, float], way: str) -> str:
    """More rounds help only a fit that misses its own training rows, and is still gaining."""
    if found["miss_trained"] <= 1:
        return "It fits its training rows, so it needs more rows, not more rounds."
    if found.get("miss_smoothed", 0) > 1:
        return "The smoothed rows miss it too: fit again with --set smoothing=0."
    *earlier, total = run.totals()
    before = _numbers(run.record(earlier[-1]), way).get("miss_trained") if earlier else None
    if before and found["miss_trained"] > PROGRESS * before:
        return "More rounds did not help. Try a larger --sigma or network.width."
    return f"More rounds should help: sbridge resume {run.location} --rounds {3 * total}"


def _remarks(found: Mapping[str, float]) -> Iterator[str]:
    if "kept" in found:
        yield (
            f"Results keep a rank correlation of {found['kept']:.2f} with their inputs "
            f"({found['kept_least']:.2f} in the weakest column)."
        )
    if "pair_error" in found:
        yield f"Their squared error to their pairs is {found['pair_error']:.1%} of chance."
        return
    names = {"unmoved": "no change", "shifted": "a mean shift", "gaussian": "a Gaussian bridge"}
    rivals = {name: found[f"miss_{key}"] for key, name in names.items() if f"miss_{key}" in found}
    level = [name for name, size in rivals.items() if size <= max(found["miss"], 1)]
    lead = "These also pass" if found["miss"] <= 1 else "These miss by no more"
    yield f"{lead}: {', '.join(level)}." if level else "It beats the untrained baselines."
