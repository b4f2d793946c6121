"""An evaluation as tables, for the terminal and for the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

FEW_ROWS = 100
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
            "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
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
    rows = [
        [start, str(count), *(f"{share:.0%}" for share in shares)]
        for start, count, shares in zip(found["from"], found["rows"], found["shares"], strict=True)
    ]
    draws = f"{found['draws']} draw{'s' * (found['draws'] != 1)}"
    title = f"Where each {found['column']} goes: {draws} a row"
    shades = [[None, *shares] for shares in found["shares"]]
    return Table(title, ["from \\ to", "rows", *found["to"]], rows, shades=shades)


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
    tables = [score_table(each) for each in evaluation["comparisons"]]
    if evaluation["transitions"]:
        tables.append(transition_table(evaluation["transitions"]))
    return "\n\n".join([*(table.text() for table in tables), legend(evaluation)])


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:#.3g}".rstrip(".")


def _printable(text: str) -> str:
    """A label could hold a terminal's control codes."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
