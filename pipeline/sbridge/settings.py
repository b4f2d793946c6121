"""Settings as people give them: job files, keyword arguments and key=value text."""

import difflib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from sbridge.errors import InputError

LARGEST_JOB_FILE = 2**20
DEEPEST = 8


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_job_file(source: Any) -> bool:
    return is_path(source) and Path(source).suffix.lower() in (".yaml", ".yml")


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, where YAML would let the last one win."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key in keys:
            if keys.count(key) > 1:
                raise yaml.YAMLError(f"{key} is set twice")
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, name: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None


def read_job_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Paths in a job file are relative to the working folder, as on the command line."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(LARGEST_JOB_FILE + 1)
    except OSError as error:
        raise InputError(f"The job file {path} cannot be read: {error.strerror}.") from None
    if len(content) > LARGEST_JOB_FILE:
        raise InputError(f"{path} is over 1 MB, which is too large for a job file.")
    settings = _parse(content, path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold settings as `key: value` lines.")
    return settings


def read_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """The settings in texts such as train.batch=512. Validation gives each value its type."""
    settings = {}
    for text in assignments:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals):
            raise InputError(f"--set {text} is not of the form key=value.")
        settings[key] = _parse(value, f"--set {text}") if value.startswith(("[", "{")) else value
    return settings


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    if prefix.count(".") > DEEPEST:
        raise InputError(f"The settings under {prefix.rstrip('.')} are nested too deeply.")
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return flat


def validate[Model: BaseModel](model: type[Model], *layers: Mapping[str, Any]) -> Model:
    """The model that the layers describe. Later layers win key by key, and None says nothing."""
    known = flatten(model().model_dump(by_alias=True, warnings=False))
    tree: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in flatten(layer).items()):
        if value is None:
            continue
        if key not in known:
            like = [name for name in known if key in name.split(".")]
            like = like or difflib.get_close_matches(key, known, 3)
            hint = f"Did you mean {' or '.join(like)}?" if like else "See docs/reference.md."
            raise InputError(f"There is no setting {key} here. {hint}")
        *groups, name = key.split(".")
        branch = tree
        for group in groups:
            branch = branch.setdefault(group, {})
        branch[name] = value
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        key = next((name for name in known if f"{place}.".startswith(f"{name}.")), place)
        value = (
            f"{fault['input']!r:.80}" if isinstance(fault["input"], str | float | int) else "that"
        )
        raise InputError(f"{key} cannot be {value}: {fault['msg']}.") from None
