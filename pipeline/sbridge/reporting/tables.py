"""An evaluation as tables, for the terminal and for the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

FEW_ROWS, MUCH_FORCED = 100, 0.05
HEADS = {
    "energy_distance": "energy distance",
    "sliced_wasserstein": "sliced Wasserstein",
    "classifier_auc": "classifier AUC",
    "frechet_distance": "Fréchet distance",
    "kernel_distance": "kernel distance",
    "transport_cost": "mean squared move",
    "paired_error": "squared error to pair",
    "psnr": "PSNR (dB)",
}


@dataclass(frozen=True)
class Table:
    """`highlight` is the number of a row, and `shades` are from 0 to 1 for all but column 0."""

    title: str
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]
    highlight: int | None = None
    shades: Sequence[Sequence[float | None]] | None = None

    def text(self) -> str:
        lines = [[_printable(cell) for cell in line] for line in (self.heads, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        laid = (
            "  ".join(
                [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:], strict=True)]
            ).rstrip()
            for line in lines
        )
        return "\n".join([_printable(self.title), *(f"  {line}" for line in laid)])


def score_table(comparison: Mapping[str, Any]) -> Table:
    scores = comparison["scores"]
    keys = [key for key in HEADS if key in scores["bridge"]]
    rows = [[name, *(_figure(each.get(key)) for key in keys)] for name, each in scores.items()]
    title = f"{comparison['name']}: {comparison['rows']} rows a side"
    return Table(title, ["", *(HEADS[key] for key in keys)], rows, list(scores).index("bridge"))


def transition_table(found: Mapping[str, Any]) -> Table:
    """Each label's share at both ends, around where it goes."""
    more = {"share": [f"{x:.0%}" for x in found["from_shares"]]}
    if found["growth"]:
        more["growth"] = [f"{x:.3g}" for x in found["growth"]]
    elif set(found["from"]) & set(found["to"]):
        more["forced out"] = [f"{x:.0%}" for x in found["forced"]]
    rows = [
        [start, str(count), *own, *(f"{share:.0%}" for share in shares)]
        for start, count, shares, *own in zip(
            found["from"], found["rows"], found["shares"], *more.values(), strict=True
        )
    ]
    blank = 1 + len(more)
    rows.append(["share there", *[""] * blank, *(f"{x:.0%}" for x in found["to_shares"])])
    draws = f"{found['draws']} draw{'s' * (found['draws'] != 1)}"
    title = f"Where each {found['column']} goes: {draws} a row"
    shades = [[*[None] * blank, *x] for x in (*found["shares"], [None] * len(found["to"]))]
    return Table(title, ["from \\ to", "rows", *more, *found["to"]], rows, shades=shades)


def conservation(found: Mapping[str, Any]) -> str:
    """How much of the change of label the two ends' shares alone account for."""
    if not set(found["from"]) & set(found["to"]):
        return f"The ends have no {found['column']} in common."
    changed, forced = found["changed_in_all"], found["forced_in_all"]
    text = f"{changed:.0%} of the mass changes {found['column']}. "
    if found["growth"]:
        return text.strip()
    text += f"With mass conserved, the ends' shares alone force {forced:.0%} to change."
    return text + " If types grow or die instead, fit with --unbalanced." * (forced > MUCH_FORCED)


def sigma_table(found: Mapping[str, Any]) -> Table:
    heads = ["sigma", "rows with a fate over 90%", "mean of the likeliest fate", "fates changed"]
    rows = [
        [f"{each['sigma']:.3g}", *(f"{each[key]:.0%}" for key in ("decided", "likeliest", "moved"))]
        for each in found["by_sigma"]
    ]
    own = min(range(len(rows)), key=lambda i: found["by_sigma"][i]["moved"])
    return Table("Fates at other levels of noise", heads, rows, own)


def legend(evaluation: Mapping[str, Any]) -> str:
    text = (
        f"Scores are in {evaluation['units']}. Real rows show what sampling noise alone gives, so "
        "a good bridge scores like them; no change, mean shift and the Gaussian bridge need no "
        "training."
    )
    if min(each["rows"] for each in evaluation["comparisons"]) < FEW_ROWS:
        text += " With so few rows, only large differences mean anything."
    if evaluation["features"]:
        text += f" Fréchet and kernel distances are on the features of {evaluation['features']}."
    return text


def as_text(evaluation: Mapping[str, Any]) -> str:
    parts = [score_table(each).text() for each in evaluation["comparisons"]]
    if found := evaluation["transitions"]:
        parts.append(f"{transition_table(found).text()}\n{_printable(conservation(found))}")
    return "\n\n".join([*parts, legend(evaluation)])


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:#.3g}".rstrip(".")


def _printable(text: str) -> str:
    """A label could hold a terminal's control codes."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
