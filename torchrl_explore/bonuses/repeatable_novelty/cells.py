"""Images, grids and categories: each channel of each cell is a part."""

import math

import torch
from torch import Tensor, nn

from torchrl_explore.bonuses.repeatable_novelty.reader import Reader, settled
from torchrl_explore.bonuses.repeatable_novelty.restlessness import Restlessness
from torchrl_explore.bonuses.repeatable_novelty.wanderers import Wanderers
from torchrl_explore.bonuses.steps import Steps
from torchrl_explore.encoders.inputs import chunk_rows
from torchrl_explore.spaces import ObservationSpace
from torchrl_explore.state import Randomness

LEVELS = 16  # Into which the range of a channel of quantities is cut.
SLOTS = 2 * LEVELS  # A unit may be half of what it should be before it is changed.
LEAST_CELLS, CELL_PIXELS, MOST_CELLS = 12, 4, 24  # Along an image's side.
SAMPLE = 256  # The steps of each batch on which units are measured.
STILLEST = 0.1  # A sensor's noise is measured on this share of the steps, those with the least change.
UNIT_OVER_NOISE = 5.0
BEYOND_NOISE = 7.0  # A part has moved if it changed by this many times what noise usually changes it.
BLUR = 1.0  # In cells.
LOOKS, LOOK_LEVELS = 251, 4  # A cell's look is a hash of its channels, in steps of this many levels.
CACHED_ENTRIES = 2**17  # A CPU averages this many pixels at a time, so that their floats stay in cache.


class CellReader(Reader):
    """Reads the newest frame. An image is first averaged over cells of about four pixels a side.

    A symbol is its own code. A quantity is rounded to one of about 16 levels. Under sensor noise the levels are
    wider, and the few entries that are never at rest are left out. So are things that wander over the frame.
    """

    level: Tensor
    unit: Tensor
    usual: Tensor
    look_weights: Tensor
    noise: Tensor
    lowest: Tensor
    highest: Tensor

    def __init__(self, position: int, space: ObservationSpace, action_size: int) -> None:
        super().__init__([position])
        self.space, self.symbolic = space, space.codes is not None
        side = max(self._frame(space.low[None]).shape[1:3])
        self.cell = cell_side(side) if space.is_image else 1
        span = self._averaged((space.high - space.low).where(space.bounded, 1)[None])[0]
        self.shape, channels = span.shape, span.shape[-1]
        self.size = self.part_count = span.numel()
        self.slots = SLOTS if space.codes is None else int(space.codes.max())
        self.counted = min(self.slots, SLOTS)
        self.cue_count = channels * (self.counted + 1)
        level = torch.ones(channels) if self.symbolic else span.amax((0, 1)) / LEVELS
        self.register_buffer("level", level.where(level > 0, 1))
        self.register_buffer("unit", self._by_entry(self.level).clone())
        self.register_buffer("lowest", torch.full((channels,), math.inf))
        self.register_buffer("highest", torch.full((channels,), -math.inf))
        self.register_buffer("noise", torch.zeros(channels))
        self.register_buffer("usual", torch.zeros(self.size))
        self.register_buffer("look_weights", torch.tensor([float(pow(11, index, LOOKS)) for index in range(channels)]))
        self.restlessness = Restlessness(self.size, action_size)
        self.wanderers = Wanderers(self.shape[0], self.shape[1], LOOKS, action_size)

    def forward(self, *observation: Tensor) -> Tensor:
        return self._without_wanderers(self._values(*observation))

    def whole_codes(self, *observation: Tensor) -> Tensor:
        """With no cell left out. That choice shifts with the policy, and each shift would make known places new."""
        return self.rounded(self._values(*observation) / self.unit)

    def _without_wanderers(self, values: Tensor) -> Tensor:
        """A cell that shows a wandering thing, or the faint edge of one, is read as showing what it usually does."""
        if not self.wanderers.wandering.any():
            return values
        covered = self.wanderers.wandering[self._looks(values)].repeat_interleave(self.shape[-1], 1)
        if not self.symbolic:
            covered |= (values - self.usual).abs_() < self._by_entry(self.level) * LOOK_LEVELS / 2
        return self.usual.where(covered, values)

    def _looks(self, values: Tensor) -> Tensor:
        """`[rows, cells]`."""
        step = self.level * (1 if self.symbolic or self.shape[-1] == 1 else LOOK_LEVELS)
        rough = (values.unflatten(1, (-1, len(step))) / step).round_()
        return wrapped(rough @ self.look_weights, LOOKS)

    def _values(self, *observation: Tensor) -> Tensor:
        rows = observation[self.positions[0]]
        if self.cell == 1:
            return self._averaged(rows).flatten(1)
        chunks = rows.split(max(1, CACHED_ENTRIES // self.space.shape.numel()) if rows.is_cpu else chunk_rows(rows))
        return torch.cat([self._averaged(chunk).flatten(1) for chunk in chunks])

    def _frame(self, rows: Tensor) -> Tensor:
        cells = self.space.cells(rows, newest=True)
        return cells if cells.ndim == 4 else cells[:, None, None]

    def _averaged(self, rows: Tensor) -> Tensor:
        frame = self._frame(rows)
        return frame.float() if self.cell == 1 else cell_means(frame, self.cell)

    def scaled(self, values: Tensor) -> Tensor:
        return values * (~self.restlessness.ignored / self.unit)

    def moved(self, before: Tensor, after: Tensor) -> Tensor | None:
        return (after - before).abs_() > BEYOND_NOISE * self._by_entry(self.noise) if self.noise.any() else None

    def directions(self, count: int) -> Tensor:
        """An image's are blurred. Things span several cells and a sensor's noise does not, so things then stand out."""
        directions = super().directions(count).view(*self.shape, count)
        for axis in (0, 1) if self.space.is_image else ():
            along = torch.arange(self.shape[axis])
            kernel = nn.functional.normalize((-((along[:, None] - along) / BLUR).square() / 2).exp(), dim=1)
            directions = torch.tensordot(kernel, directions, ([1], [axis])).movedim(0, axis)
        return directions.reshape(self.size, count)

    def _by_entry(self, by_channel: Tensor) -> Tensor:
        return by_channel.expand(self.shape).flatten()

    def rounded(self, scaled: Tensor) -> Tensor:
        return scaled.round_()

    def parts(self, codes: Tensor, values: Tensor) -> Tensor:
        return wrapped(codes, self.slots)

    def cues(self, before: Tensor, after: Tensor) -> Tensor:
        """The palette, and how much neighbouring cells differ."""
        levels = self._levels(after)
        roughness = sum(levels.diff(dim=axis).abs_().sum(1).sum(1) for axis in (1, 2))
        return torch.cat([self._count(levels), roughness], 1).log1p_()  # type: ignore[list-item]

    def palette(self, values: Tensor) -> Tensor:
        """How many cells show each level of each channel."""
        return self._count(self._levels(values))

    def _levels(self, values: Tensor) -> Tensor:
        return (values / self._by_entry(self.level)).view(-1, *self.shape)

    def _count(self, levels: Tensor) -> Tensor:
        shown = wrapped(levels.round(), self.counted).flatten(1, 2).mT
        counts = levels.new_zeros(*shown.shape[:2], self.counted)
        return counts.scatter_add_(2, shown, levels.new_ones(1).expand_as(shown)).flatten(1)

    def changed(self, before: Tensor, after: Tensor) -> Tensor:
        """With no allowance for noise: to `_measure_noise`, a camera that never rests looks like it."""
        return (after - before).abs_() > self._by_entry(self.level / 2)

    def observe(self, steps: Steps, randomness: Randomness) -> Tensor:
        sample = steps.sample(randomness, SAMPLE)
        before, after = (values[:, 0] for values in sample.embed(self._values))
        self._measure_levels(after)
        self._measure_noise(before, after)
        sound = sample.saved["sound"][:, 0]
        self._find_distractors(before[sound], after[sound], sample.saved["action"][:, 0][sound])
        return self._without_wanderers(after[sample.saved["trusted"][:, 0]])

    def _measure_levels(self, values: Tensor) -> None:
        if not self.symbolic:
            by_channel = values.view(-1, self.shape[-1])
            torch.minimum(self.lowest, by_channel.amin(0), out=self.lowest)
            torch.maximum(self.highest, by_channel.amax(0), out=self.highest)
            span = self.highest - self.lowest
            self.level.copy_(settled(self.level, span / LEVELS).where(span > 0, self.level))

    def _measure_noise(self, before: Tensor, after: Tensor) -> None:
        level, change = self._by_entry(self.level), (after - before).abs_()
        stillest = (change @ level.reciprocal()).topk(math.ceil(STILLEST * len(change)), largest=False).indices
        # Medians, because a skilled agent is never still, but even then most cells do not change.
        self.noise.copy_(change[stillest].median(0).values.view(-1, self.shape[-1]).median(0).values)
        self.unit.copy_(settled(self.unit, level.maximum(UNIT_OVER_NOISE * self._by_entry(self.noise))))

    def _find_distractors(self, before: Tensor, after: Tensor, actions: Tensor) -> None:
        if not len(actions):
            return
        least = self._by_entry((self.level / 2).maximum(BEYOND_NOISE * self.noise))
        taken = torch.cat([actions > 0, actions < 0], 1).float()  # Continuous actions are told apart by each sign.
        self.restlessness.observe(after - before > least, taken)
        changed = ((after - before).abs_() > least) & ~self.restlessness.ignored
        changed_cells = changed.view(len(changed), -1, self.shape[-1]).any(2)
        self.wanderers.observe(self._looks(before), self._looks(after), changed_cells, taken)
        if self.wanderers.wandering.any():
            median = after.median(0).values
            self.usual.copy_(median.where((median - self.usual).abs() > least, self.usual))


def wrapped(codes: Tensor, count: int) -> Tensor:
    """`codes % count` as indices. Floats divide many times faster than integers."""
    return codes.sub(codes.div(count).floor_(), alpha=count).long().clamp_(0, count - 1)


def cell_side(pixels: int) -> int:
    """For an image whose longer side has so many pixels."""
    return max(min(CELL_PIXELS, pixels // LEAST_CELLS), math.ceil(pixels / MOST_CELLS))


def cell_means(frames: Tensor, side: int) -> Tensor:
    """The means of `[rows, height, width, channels]` over squares of `side`. The edges are padded with zeros."""
    height, width = frames.shape[1:3]
    if height % side or width % side:
        frames = nn.functional.pad(frames, (0, 0, 0, -width % side, 0, -height % side))
    bands = frames.float().unflatten(1, (-1, side)).sum(2)
    return bands.unflatten(2, (-1, side)).movedim(3, 0).contiguous().sum(0) / side**2
