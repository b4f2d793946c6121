"""The size at which a model of pictures takes new ones."""

from typing import Any

from sbridge.data.containers import open_source
from sbridge.data.images import Images
from sbridge.data.selection import Schema, Selection, is_spatial
from sbridge.errors import InputError
from sbridge.plan.problem import Problem


def sized(
    x: Any, problem: Problem, selection: Selection, asked: dict[str, Any]
) -> tuple[Any, Schema]:
    """The input, and the form of its rows. Pictures get the scale that the fit's had."""
    schema, size = problem.schema, asked.get("size")
    if "crop" in asked:
        raise InputError("--crop is an option of fit: pictures are translated whole. Leave it out.")
    if schema.kind != "image":
        return x, schema
    source = open_source(x, "the input", selection.model_copy(update={"crop": None}))
    if not problem.recipe.network.spectral:
        if size and (size, size) != schema.shape[1:]:
            raise InputError(
                f"This model takes pictures of {schema.shape[2]} x {schema.shape[1]} only. Leave "
                "out --size, or fit again with --crop or --set network.spectral=true."
            )
        return source, schema
    shape = schema.shape
    if not isinstance(source, Images):
        found = source.describe(selection, []).shape
        shape = found if is_spatial(found) and found[0] == shape[0] else shape
    elif schema.cropped or not (size or schema.resized):
        shape = (shape[0], *source.keep_whole(selection.size if schema.cropped else None))
    elif size:
        shape = (shape[0], size, size)
    return source, schema.model_copy(update={"shape": shape})
