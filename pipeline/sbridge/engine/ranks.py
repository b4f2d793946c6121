"""Gradients summed over ranks while the backward pass, or other work, goes on."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed

BUCKET_BYTES = 2**25


class GradientSum:
    """Buckets fill in the order that autograd finishes gradients.

    That order is the same on every rank and in every attempt, so a restart changes no rounding.
    """

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._parameters = parameters
        self._bucket: list[Any] = []
        self._bytes = 0
        self._sent: list[tuple[list[Tensor], Tensor, Any]] = []

    def last_backward(self, loss: Tensor) -> None:
        """Send each gradient as this pass completes it, then any that only earlier ones reached."""
        unsent = dict.fromkeys(self._parameters)

        def add(parameter: Any) -> None:
            unsent.pop(parameter, None)
            self._bucket.append(parameter.grad)
            self._bytes += parameter.nbytes
            if self._bytes >= BUCKET_BYTES:
                self._send()

        hooks = [p.register_post_accumulate_grad_hook(add) for p in unsent if p.requires_grad]
        loss.backward()
        for hook in hooks:
            hook.remove()
        for parameter in [p for p in unsent if p.grad is not None]:
            add(parameter)
        if self._bucket:
            self._send()

    @torch.no_grad()
    def _send(self) -> None:
        flat = torch.cat([gradient.flatten() for gradient in self._bucket])
        self._sent.append((self._bucket, flat, distributed.all_reduce(flat, async_op=True)))
        self._bucket, self._bytes = [], 0

    @torch.no_grad()
    def wait(self) -> None:
        """Leave the sums in the gradients."""
        sent, self._sent = self._sent, []
        for gradients, flat, work in sent:
            work.wait()
            parts = flat.split([gradient.numel() for gradient in gradients])
            shaped = [x.view(gradient.shape) for x, gradient in zip(parts, gradients, strict=True)]
            torch._foreach_copy_(gradients, shaped)
