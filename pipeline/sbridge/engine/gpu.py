"""What a GPU needs beyond the common path: transfers beside its work, and a plain memory error."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache

import numpy as np
import torch
from torch import Tensor

from sbridge.errors import RunError


@cache
def _lane(device: torch.device, name: str) -> torch.cuda.Stream:
    """A stream whose copies run while the GPU computes."""
    return torch.cuda.Stream(device)


def upload(rows: np.ndarray | Sequence[np.ndarray], device: torch.device) -> Tensor:
    """The rows in float32 on the device. They cross in their own precision, as the host goes on."""
    if device.type != "cuda":
        return torch.as_tensor(np.asarray(rows)).to(device, torch.float32)
    kind = getattr(torch, rows[0].dtype.name)
    pinned = torch.empty(len(rows), *rows[0].shape, dtype=kind, pin_memory=True)
    if isinstance(rows, np.ndarray):
        pinned.numpy()[:] = rows
    else:
        np.stack(rows, out=pinned.numpy())
    computing = torch.cuda.current_stream(device)
    with torch.cuda.stream(_lane(device, "up")):
        tensor = pinned.to(device, non_blocking=True)
    computing.wait_stream(_lane(device, "up"))
    tensor.record_stream(computing)
    return tensor.float()


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Finished copies on the same device, which takes a GPU milliseconds."""
    copies = {name: tensor.clone() for name, tensor in tensors.items()}
    if (some := next(iter(copies.values()))).is_cuda:
        torch.cuda.current_stream(some.device).synchronize()
    return copies


def download(copies: dict[str, Tensor]) -> dict[str, np.ndarray]:
    """Empty a snapshot into arrays, beside whatever the device is computing."""
    device = next(iter(copies.values())).device
    with torch.cuda.stream(_lane(device, "down")) if device.type == "cuda" else nullcontext():
        return {name: copies.pop(name).cpu().numpy() for name in list(copies)}


@contextmanager
def memory_advice(doing: str, advice: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        detail = ". ".join(str(error).split(". ")[1:3])
        raise RunError(f"The GPU ran out of memory while {doing} ({detail}). {advice}") from None
