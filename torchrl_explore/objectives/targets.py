"""Target networks that follow their sources."""

import torch
from torchrl.objectives import LossModule, SoftUpdate


class FusedSoftUpdate(SoftUpdate):
    """`SoftUpdate` as one operation on lists of tensors. Walking TensorDicts takes a seventh of a small update."""

    def __init__(self, loss: LossModule, *, eps: float) -> None:
        super().__init__(loss, eps=eps)
        pairs = [
            (targets[key], source)
            for name, targets in loss.named_children()
            if name.startswith("target_") and name.endswith("_params")
            for key, source in getattr(loss, name.removeprefix("target_")).items(True, True)
            if source.requires_grad or source.dtype == torch.float32  # Such as the units of a standardised input.
        ]
        self.targets, self.sources = map(list, zip(*pairs, strict=True))

    @torch.no_grad()
    def step(self) -> None:
        torch._foreach_lerp_(self.targets, self.sources, 1 - self.eps)
