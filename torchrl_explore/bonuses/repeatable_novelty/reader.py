"""What `RepeatableNovelty` needs to know of an observation, whatever kind it is."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from torchrl_explore.bonuses.steps import Steps
from torchrl_explore.state import Randomness


class Reader(nn.Module):
    """Reads some of an observation's tensors as `values`, `[..., size]`, and cuts those into parts.

    Attributes:
        positions: of its tensors among the observation's.
        part_count: the parts of each observation.
        slots: how many different things one part can show.
        cue_count: the numbers that `cues` gives the gate.
        least_radius: the squared distance, between `scaled` values, below which views never count as different.
        rarity_power: of 1 / frequency in the rarity of what a part shows.
        part_worth: multiplies the rarity of new parts.
    """

    size: int
    part_count: int
    slots: int
    cue_count: int
    least_radius = 0.0
    rarity_power = 1.0
    part_worth = 1.0

    def __init__(self, positions: Sequence[int]) -> None:
        super().__init__()
        self.positions = list(positions)

    def forward(self, *observation: Tensor) -> Tensor:
        """`[rows, ...]` tensors, one for each key of the observation, to values `[rows, size]`."""
        raise NotImplementedError

    def scaled(self, values: Tensor) -> Tensor:
        """The values in units that were measured on them, so that the env's own units do not matter."""
        raise NotImplementedError

    def rounded(self, scaled: Tensor) -> Tensor:
        """Turns scaled values into whole numbers, the codes, in place. Views with equal codes are the same view."""
        raise NotImplementedError

    def parts(self, codes: Tensor, values: Tensor) -> Tensor:
        """`[..., part_count]`: what each part shows, as a number below `slots`."""
        raise NotImplementedError

    def parts_of(self, values: Tensor) -> Tensor:
        return self.parts(self.rounded(self.scaled(values)), values)

    def moved(self, before: Tensor, after: Tensor) -> Tensor | None:
        """Which parts changed by more than the sensor's noise, or None if all changes count."""
        return None

    def directions(self, count: int) -> Tensor:
        """`[size, count]`: a random projection of scaled values that roughly keeps their distances."""
        return nn.init.orthogonal_(torch.empty(self.size, count), gain=max(1, self.size / count) ** 0.5)

    def cues(self, before: Tensor, after: Tensor) -> Tensor:
        """`[rows, cue_count]`: summaries of a step by which noise can be recognised, but not a place."""
        raise NotImplementedError

    def tolerance(self) -> Tensor | float:
        """The squared distance by which two outcomes of one action may differ, and still agree."""
        return 0.0

    def observe(self, steps: Steps, randomness: Randomness) -> Tensor:
        """Measures the units on scored steps, and returns values `[rows, size]` of arrivals that were not noise.

        `steps.saved` holds each step's `"action"` as a vector, whether its arrival is `"trusted"`, and whether it is
        `"sound"`: neither from nor to a noisy view.
        """
        raise NotImplementedError


def settled(current: Tensor, wanted: Tensor) -> Tensor:
    """`wanted` where it is off by a factor of two, else `current`. A new unit makes what was remembered look new."""
    return current.where((wanted < 2 * current) & (current < 2 * wanted), wanted)
