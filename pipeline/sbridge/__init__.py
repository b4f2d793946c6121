"""Learn the Schrödinger bridge between two datasets and apply it to new rows.

bridge = sbridge.fit(x0, x1, run="runs/mine")
y = bridge.translate(x)
"""

from importlib import import_module
from typing import Any

# Each name is imported on first use, so that `status` and `--help` never load torch.
_HOMES = {
    "fit": "verbs.fit",
    "resume": "verbs.fit",
    "load": "model.loading",
    "Bridge": "model.bridge",
    "status": "verbs.status",
    "submit": "verbs.submit",
    "evaluate": "evaluation.evaluate",
    "report": "verbs.report",
    "export": "verbs.export",
    "trust": "methods.own",
    "InputError": "errors",
    "RunError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sbridge' has no attribute {name!r}")
    return getattr(import_module(f"sbridge.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
