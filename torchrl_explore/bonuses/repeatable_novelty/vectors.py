"""Vectors: each part is a tile of a grid laid at random over the entries that the agent influences."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from torchrl_explore.bonuses.repeatable_novelty.influence import RECENT, Influence
from torchrl_explore.bonuses.repeatable_novelty.reader import Reader, settled
from torchrl_explore.bonuses.steps import Steps
from torchrl_explore.moments import RunningMoments
from torchrl_explore.spaces import ObservationSpace
from torchrl_explore.state import Randomness

TILE_WIDTHS = (6, 12, 24, 48)  # In typical steps. A room is a few steps wide in one world and fifty in another.
GRIDS_PER_WIDTH = 12
TILES_PER_SIDE = 64  # Further on, a grid wraps round.
STEP_MEMORY = 6000  # The steps over which the size of a typical step is averaged.
LEAST_STEPS, MOST_VALUES = 256, 2**16  # Long vectors are measured on the steps of only some envs.
LEAST_WEIGHT = 0.1
OUTCOME_TOLERANCE = 0.5  # Of the variance of all views. Noise differs by about two, and real outcomes by far less.


class VectorReader(Reader):
    """Reads all of an observation's vectors as one.

    Each entry is measured in its own typical step and weighed by `Influence`. A position then counts for more than a
    velocity, which crosses its whole range in a few steps, and a clock counts for nothing.
    """

    slots = TILES_PER_SIDE**2
    cue_count = 2
    least_radius = 0.5
    rarity_power = 0.5  # A tile that a wall cuts to a sliver is rare, and leads nowhere.
    # A step crosses few borders of tiles, and those tell travel from jiggling better than new views do.
    part_worth = 12.0
    gain: Tensor
    origin: Tensor
    log_step: Tensor
    measured: Tensor
    axes: Tensor
    shifts: Tensor

    def __init__(self, spaces: Mapping[int, ObservationSpace], action_size: int) -> None:
        super().__init__(list(spaces))
        self.spaces = list(spaces.values())
        self.size = sum(space.cells(space.low[None], newest=True).numel() for space in self.spaces)
        widths = [width for width in TILE_WIDTHS for _ in range(GRIDS_PER_WIDTH)]
        self.part_count = len(widths)
        # Each grid lies in a plane of its own, stretched so that a step keeps its length there.
        planes = torch.stack([nn.init.orthogonal_(torch.empty(self.size, 2)) / width for width in widths], -1)
        self.register_buffer("axes", planes.flatten(1) * math.sqrt(max(1, self.size / 2)))
        self.register_buffer("shifts", torch.rand(2 * self.part_count))
        self.register_buffer("gain", torch.ones(self.size))
        for name in ("origin", "log_step", "measured"):
            self.register_buffer(name, torch.zeros(self.size))
        self.influence, self.moments = Influence(self.size, action_size), RunningMoments((self.size,))

    def forward(self, *observation: Tensor) -> Tensor:
        own = zip(self.spaces, self.positions, strict=True)
        return torch.cat([space.cells(observation[position], newest=True).float() for space, position in own], 1)

    def scaled(self, values: Tensor) -> Tensor:
        """A typical step has length 1 here."""
        return (values - self.origin).mul_(self.gain)

    def rounded(self, scaled: Tensor) -> Tensor:
        return scaled.mul_(2 * math.sqrt(self.size)).round_()

    def parts(self, codes: Tensor, values: Tensor) -> Tensor:
        tiles = (self.scaled(values).double() @ self.axes.double()).add_(self.shifts).floor_().long()
        row, column = (tiles & (TILES_PER_SIDE - 1)).chunk(2, -1)
        return column.add(row, alpha=TILES_PER_SIDE)

    def cues(self, before: Tensor, after: Tensor) -> Tensor:
        """How far the step went, and how far out it ended."""
        lengths = [torch.linalg.vector_norm(way, dim=1) for way in ((after - before) * self.gain, self.scaled(after))]
        return torch.stack(lengths, 1).log1p_()

    def tolerance(self) -> Tensor:
        return OUTCOME_TOLERANCE * (self.moments.std * self.gain).square().sum().float()

    def observe(self, steps: Steps, randomness: Randomness) -> Tensor:
        envs, length = steps.first.shape
        if (kept := max(1, max(LEAST_STEPS, MOST_VALUES // self.size) // length)) < envs:
            steps = steps.at(randomness.permutation(envs, steps.first.device)[:kept])
        before, after = steps.embed(self)
        self.origin.copy_(self.origin.where(self.moments.weight > 0, after.flatten(0, 1).mean(0)))
        self.moments.update(after.double())

        sound, actions = steps.saved["sound"], steps.saved["action"]
        pairs = steps.follows & sound[:, :-1] & sound[:, 1:]
        self._measure_steps((after - before)[sound])
        if pairs.sum() > 4:
            both_actions = torch.cat([actions[:, :-1], actions[:, 1:]], -1)[pairs]
            self.influence.observe(before[:, :-1][pairs], before[:, 1:][pairs], after[:, 1:][pairs], both_actions)

        # An entry that is fixed through each episode, such as a goal, would only make every episode look rare.
        weights = self.influence.weights() * (self.measured > 0)
        weights *= weights > LEAST_WEIGHT * weights.max()
        self.gain.copy_(settled(self.gain, nn.functional.normalize(weights, dim=0) / self.log_step.exp()))
        return after[steps.saved["trusted"]]

    def _measure_steps(self, changes: Tensor) -> None:
        """A moving average of logarithms, which a few batches of wild steps cannot hold up for long."""
        step = changes.double().square().mean(0).sqrt()
        moved = step > 0
        self.measured += moved * len(changes)
        rate = (moved * len(changes) / (RECENT * self.measured).clamp(1, STEP_MEMORY)).clamp_max(1)
        self.log_step.lerp_(step.where(moved, 1).log().float(), rate)
