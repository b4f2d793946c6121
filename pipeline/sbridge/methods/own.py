"""Users' own networks, named as package.module:Class.

Importing a module runs its code, and a stored model may come from anyone. So a name in a header
is never enough: the user must have given it too, to `fit`, to `trust` or in the environment.
"""

import inspect
import os
import re
import sys
from importlib import import_module

import torch
from torch import nn

from sbridge.errors import InputError

TRUST = "SBRIDGE_TRUST"
ARGUMENTS = ("in_shape", "out_shape", "condition_size", "width", "depth")
HELP = (
    f"It must take ({', '.join(ARGUMENTS)}), and its forward (x, t, condition): see docs/images.md."
)

trusted: dict[str, type[nn.Module]] = {}


def is_own(kind: str) -> bool:
    return re.fullmatch(r"\w+(\.\w+)*:\w+", kind) is not None


def trust(kind: str) -> None:
    """Import the network `kind`, package.module:Class, so that models which use it can load."""
    if not is_own(kind):
        raise InputError(f"{kind!r} does not name a network as package.module:Class.")
    module, name = kind.split(":")
    sys.path.append("")  # the working folder, which an installed command does not search
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(
            f"network.kind is {kind}, which cannot be imported: {error}. Install the module, or "
            "put it in the working folder."
        ) from None
    finally:
        sys.path.pop()
    if not (inspect.isclass(found) and issubclass(found, nn.Module)):
        raise InputError(f"network.kind is {kind}, which is not a subclass of torch.nn.Module.")
    trusted[kind] = found


def own_class(kind: str) -> type[nn.Module]:
    if kind not in trusted:
        if kind not in os.environ.get(TRUST, "").split(","):
            raise InputError(
                f"This model's network is {kind}, and importing it runs that module's code. If you "
                f"trust it, set {TRUST}={kind}, or call sbridge.trust({kind!r}) first."
            )
        trust(kind)
    return trusted[kind]


def own_network(
    kind: str,
    in_shape: tuple[int, ...],
    out_shape: tuple[int, ...],
    condition_size: int,
    width: int,
    depth: int,
) -> nn.Module:
    """The network, once two rows have shown that it keeps to the signature."""
    build = own_class(kind)
    condition = torch.zeros(2, condition_size) if condition_size else None
    try:
        network = build(in_shape, out_shape, condition_size, width, depth)
        with torch.no_grad():
            shape = tuple(network.eval()(torch.zeros(2, *in_shape), torch.ones(2), condition).shape)
    except Exception as error:
        raise InputError(f"{kind} failed on rows of shape {in_shape}: {error!r}. {HELP}") from error
    if shape != (2, *out_shape):
        raise InputError(f"{kind} returned shape {shape}, not {(2, *out_shape)}. {HELP}")
    return network.train()
