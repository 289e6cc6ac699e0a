"""Ends a training episode that has stopped finding anything."""

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import Transform

from torchrl_explore.bonuses.repeatable_novelty.cells import LEVELS, cell_means, cell_side
from torchrl_explore.errors import require
from torchrl_explore.recipes.run.stagger import truncate
from torchrl_explore.spaces import Spaces
from torchrl_explore.transforms.noise import reset_mask

LEAST_NEWS = 3  # Cells. Fewer are a new pose in an old place.


class Patience(Transform):
    """Truncates an episode after `steps` with no reward, no lost life and nothing new in its pictures.

    An agent without a memory cannot tell that it has used a place up, and may idle there until the time limit.
    A picture is new where its cells show levels of brightness that they have not shown since the last reward,
    because the way on from a reward may lead back.

    Args:
        reward_free: take no notice of rewards.
    """

    def __init__(self, steps: int, spaces: Spaces, envs: int, *, reward_free: bool = False) -> None:
        super().__init__()
        images = [(key, space) for key, space in spaces.observations.items() if space.is_image and space.bounded.all()]
        require(images, "patience looks at pictures, and this env shows none with bounds: leave it out")
        self.steps, self.reward_free = steps, reward_free
        self.key, self.space = images[0]
        self.low, self.span = float(self.space.low.min()), float(self.space.high.max() - self.space.low.min())
        self.seen = torch.zeros(envs, self._levels(self.space.low[None]).shape[1], dtype=torch.int32)
        self.idle = torch.zeros(envs, dtype=torch.int64)

    def _levels(self, pictures: Tensor) -> Tensor:
        """`[envs, cells]`, each with the one bit that stands for its level."""
        frames = self.space.cells(pictures.cpu(), newest=True)
        means = cell_means(frames, cell_side(max(frames.shape[1:3]))).flatten(1)
        return 1 << means.sub_(self.low).mul_(LEVELS / self.span).clamp_(0, LEVELS).int()

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        rewarded = next_tensordict.get("reward").cpu() > 0
        before = self.seen if self.reward_free else self.seen * ~rewarded
        self.seen = before | self._levels(next_tensordict.get(self.key))
        found = (self.seen != before).sum(1) >= LEAST_NEWS
        if (lost := next_tensordict.get("life_lost", None)) is not None:
            found |= lost[:, 0].cpu()
        self.idle.add_(1).masked_fill_(found, 0)
        if self.idle.max() >= self.steps:
            truncate(next_tensordict, (self.idle >= self.steps).to(next_tensordict.get("done").device)[:, None])
        return next_tensordict

    def _reset(self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase) -> TensorDictBase:
        envs = slice(None) if (mask := reset_mask(tensordict)) is None else mask.cpu()
        self.seen[envs], self.idle[envs] = 0, 0
        return tensordict_reset
