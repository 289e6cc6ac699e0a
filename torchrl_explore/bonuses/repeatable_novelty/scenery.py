"""Novelty for a camera that glides, where every turn or shuffle makes a new view of the same walls."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from torchrl_explore.bonuses.repeatable_novelty.cells import CellReader
from torchrl_explore.bonuses.steps import Steps, encode
from torchrl_explore.modules.memory import EpisodicMemory, Recall
from torchrl_explore.moments import RunningMoments

LAG = 16  # Such a view changes little in a step, so the latest ones would hide that the agent is getting somewhere.
WORTH = 15.0  # Brisk travel then pays about 1 a step, as new views do.
LEAST_SHIFT = 0.05  # Of the parts, in a step. Under a fixed camera only the sprites move.
LEAST_REACH = 5.0  # How much more the palettes of two places differ than those of one step.
SAMPLE = 128


class Scenery(nn.Module):
    """Compares images by their palettes: how many cells show each level of each channel, wherever they are.

    A palette is kept as the square roots of its shares, so 1 minus a dot product is the squared Hellinger distance.
    """

    def __init__(self, readers: Sequence[CellReader], window: int) -> None:
        super().__init__()
        self.readers = list(readers)
        self.memory = EpisodicMemory(window)
        # Medians of a step's share of changed parts, of its distance, and of the distance between unrelated views.
        self.motion = RunningMoments((3,), momentum=0.95)

    @property
    def glides(self) -> bool:
        """Whether a step shifts much of the picture, but changes its palette far less than going elsewhere does."""
        shift, near, far = self.motion.mean.tolist()
        return shift > LEAST_SHIFT and far > LEAST_REACH * near

    def forward(self, values: Sequence[Tensor], first: Tensor) -> Tensor:
        """`[envs, T]`: in proportion to each arrival's distance from the nearest one at least `LAG` steps before it.

        Until an episode has one that is so old, its first stands in. `values` are each reader's, of the arrivals.
        It is 0 unless the camera glides.
        """
        if not self.glides:
            self.memory.forget()  # Or it would go on from an old episode if the camera began to glide again.
            return torch.zeros_like(first, dtype=torch.float32)
        palettes = encode(self._palettes, tuple(values))
        return WORTH * (1 - self.memory(palettes, palettes, first, likeness_to_earlier)).clamp_min_(0)

    def observe(self, steps: Steps) -> None:
        """Measures the camera's motion on the steps that are `"sound"` and change anything."""
        sound = steps.saved["sound"].nonzero()
        if not len(sound):
            return
        envs, times = sound[:: -(-len(sound) // SAMPLE)].T.unsqueeze(-1)
        sample = steps.at((envs, times))
        sides = zip(*(sample.embed(reader) for reader in self.readers), strict=True)
        before, after = ([values[:, 0] for values in side] for side in sides)
        changed = torch.cat(list(map(CellReader.changed, self.readers, before, after, strict=True)), 1)
        starts, arrivals = self._palettes(*before), self._palettes(*after)
        near, far = (1 - (arrivals * other).sum(1) for other in (starts, starts.roll(len(starts) // 2, 0)))
        motion = torch.stack([changed.float().mean(1), near, far], 1)[changed.any(1)]
        if len(motion):
            self.motion.update(motion.median(0).values)

    def _palettes(self, *values: Tensor) -> Tensor:
        counts = torch.cat(list(map(CellReader.palette, self.readers, values, strict=True)), 1)
        return nn.functional.normalize(counts, p=1).sqrt_()


def likeness_to_earlier(recall: Recall, palettes: Tensor) -> Tensor:
    order = recall.visible.cumsum(-1)
    old_enough = order.le_((order[..., -1:] - LAG).clamp_min(1)).mul_(recall.visible)
    return torch.bmm(palettes, recall.entries.mT).mul_(old_enough).amax(-1)
