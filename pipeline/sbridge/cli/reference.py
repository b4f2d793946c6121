"""Prints docs/reference.md from the parser and the job's models, so that it cannot drift."""

from argparse import SUPPRESS, Action, ArgumentParser, _SubParsersAction
from collections.abc import Iterator

from pydantic import BaseModel

from sbridge.cli.parser import build_parser
from sbridge.methods.recipe import Recipe
from sbridge.plan.job import Deployment, Job

INTRODUCTION = """# Reference

`make reference` writes this page from the code.

Exit status: 0 on success, 2 for refused input, 1 for a run that had to stop, 130 after Ctrl-C.

Python has the same verbs, with the options as keyword arguments (`--from` and `--to` are `start`
and `end`): `sbridge.fit`, `resume`, `status`, `submit`, `evaluate`, `report`, `export` and `load`.
`fit`, `resume` and `load` return a `Bridge`, which has `translate`, `sample` and `drift`. Refused
input raises `sbridge.InputError`, and a stopped run `sbridge.RunError`.

## Commands
"""
SETTINGS = """## Settings

A job file holds these as nested YAML, and `--set key=value` or Python's `set={key: value}` changes
one. The options that choose rows and columns are the settings under `data`. A dash means that the
value is chosen from the method and the data; `--dry-run` prints every choice."""


def _options(parser: ArgumentParser) -> Iterator[str]:
    def spelled(action: Action) -> str:
        value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
        return f"{', '.join(action.option_strings)} {value}".strip()

    yield from ("| Argument | Meaning |", "|---|---|")
    for action in parser._actions:
        if action.dest != "help" and action.help != SUPPRESS:
            yield f"| `{spelled(action)}` | {action.help} |"


def _settings(model: type[BaseModel], names: list[str], prefix: str = "") -> Iterator[str]:
    for name in names:
        field = model.model_fields[name]
        if isinstance(field.default, BaseModel):
            group = type(field.default)
            yield from _settings(group, list(group.model_fields), f"{name}.")
        else:
            default = "-" if field.default is None else f"`{str(field.default).lower()}`"
            meaning = " ".join((field.description or "").split())
            yield f"| `{prefix}{name}` | {default} | {meaning} |"


def reference() -> str:
    lines = [INTRODUCTION]
    (commands,) = (a for a in build_parser()._actions if isinstance(a, _SubParsersAction))
    for name, parser in commands.choices.items():
        lines += [f"### sbridge {name}", "", f"To {parser.description}.", "", *_options(parser), ""]
    lines.append(SETTINGS)
    inputs = Job.model_fields.keys() - {*Recipe.model_fields, *Deployment.model_fields, "data"}
    for title, names in {
        "Inputs": sorted(inputs),
        "Recipe: fixes the result": list(Recipe.model_fields),
        "Deployment: may change on resume": list(Deployment.model_fields),
    }.items():
        lines += ["", f"### {title}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        lines += _settings(Job, names)
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference())
