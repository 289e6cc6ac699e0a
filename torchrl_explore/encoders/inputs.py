"""Turns raw observations into the floats that a network reads. Frames stay uint8 until here."""

import math

import numpy as np
import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn

from torchrl_explore.moments import RunningMoments
from torchrl_explore.spaces import ObservationSpace

STANDARD_CLIP = 5.0
WIDEST_RANGE = 1e4  # Scaled by bounds further apart than this, everyday values would all look alike.
CONTRAST = 4.0  # What changes in an image is faint beside its range, and must not be outweighed by the biases.
MEASURED_IMAGES = 32  # Of each batch.
CHUNK_ENTRIES = 2**22  # Converting this many entries at a time bounds the memory that a whole rollout needs.


def chunk_rows(observation: Tensor) -> int:
    """How many rows of `[rows, ...]` to convert at once."""
    return max(1, CHUNK_ENTRIES // max(1, observation[:1].numel()))


def to_floats(rows: Tensor) -> Tensor:
    """A contiguous float copy. Stacking interleaves a few frames of bytes faster than a strided copy does."""
    if rows.dtype == torch.uint8 and rows.ndim == 4 and rows.shape[-1] <= 4 and not rows.is_contiguous():
        rows = torch.stack(rows.unbind(-1), -1)
    return rows.to(torch.float32, memory_format=torch.contiguous_format, copy=True)


def has_useful_bounds(space: ObservationSpace) -> Tensor:
    """Which entries can be scaled by their bounds."""
    if space.layout.trust_bounds:
        return space.bounded
    span = space.high - space.low
    return space.bounded & (span > 0) & ((span <= WIDEST_RANGE) | space.is_image)


def compress(values: Tensor) -> Tensor:
    """sign(x)·log(1 + |x|)."""
    return values.abs().log1p().copysign(values)


class Scaled(nn.Module):
    """Quantities to [0, 1] in maps and to [−1, 1] in vectors. Those without bounds become sign(x)·log(1 + |x|)."""

    scale: Tensor
    shift: Tensor
    bounded: Tensor

    def __init__(self, low: Tensor, high: Tensor, bounded: Tensor) -> None:
        super().__init__()
        self.shape, bottom = tuple(low.shape), -1 if low.ndim == 1 else 0
        scale = ((1 - bottom) / (high - low).clamp_min(1e-8)).where(bounded, 1)
        shift = (bottom - low * scale).where(bounded, 0)
        self.shifted, self.any_bounded, self.all_bounded = bool(shift.any()), bool(bounded.any()), bool(bounded.all())
        for name, value in {"scale": scale, "shift": shift, "bounded": bounded}.items():
            self.register_buffer(name, value.contiguous(), persistent=False)

    def forward(self, cells: Tensor) -> Tensor:
        if not self.any_bounded:
            return compress(cells.float())
        floats = to_floats(cells).mul_(self.scale)
        floats = floats.add_(self.shift) if self.shifted else floats
        return floats if self.all_bounded else floats.where(self.bounded, compress(floats))


class Standardized(nn.Module):
    """A vector in any units, as (x − mean) / deviation of all that `observe` has taken in, clipped at 5.

    Args:
        key: where a batch holds the vector.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, size: int, key: NestedKey) -> None:
        super().__init__()
        self.shape, self.key, self.moments = (size,), key, RunningMoments((size,))
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, cells: Tensor) -> Tensor:
        return (cells.float() - self.centre).mul_(self.scale).clamp_(-STANDARD_CLIP, STANDARD_CLIP)

    def observe(self, cells: Tensor) -> None:
        self.moments.update(cells.double())
        self.centre.copy_(self.moments.mean)
        # Changes that are no more than float32's rounding are not blown up.
        self.scale.copy_((self.moments.variance + (1e-6 * self.moments.mean).square() + 1e-30).rsqrt())


class Centered(nn.Module):
    """An image less the mean of those that `observe` has taken in. A small sprite then stands out from its background.

    Args:
        key: where a batch holds the image.
    """

    mean: Tensor
    batches: Tensor

    def __init__(self, scaled: Scaled, key: NestedKey) -> None:
        super().__init__()
        self.scaled, self.shape, self.key = scaled, scaled.shape, key
        self.register_buffer("mean", torch.zeros(self.shape))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, cells: Tensor) -> Tensor:
        return self.scaled.forward(cells).sub_(self.mean).mul_(CONTRAST)

    def observe(self, cells: Tensor) -> None:
        self.batches += 1
        sample = cells[:: max(1, len(cells) // MEASURED_IMAGES)]
        self.mean.lerp_(self.scaled.forward(sample).mean(0), 1 / self.batches)


class OneHot(nn.Module):
    """Symbols to one column for each code but the first, which is all zeros.

    A code beyond its stated bounds adds the excess to its channel's first column, so it looks like no other code.

    Args:
        codes, first_code: of each entry, shaped like one row of cells.
        noisy: the values are codes plus noise, which is passed on and not rounded away.
    """

    first_code: Tensor
    widths: Tensor
    offsets: Tensor
    spread: Tensor
    values: Tensor

    def __init__(self, codes: Tensor, first_code: Tensor, noisy: bool) -> None:
        super().__init__()
        widths = (codes.reshape(-1, codes.shape[-1]).amax(0) - 1).clamp_min(1)
        self.shape, self.noisy, self.shifted = (*codes.shape[:-1], int(widths.sum())), noisy, bool(first_code.any())
        constants = {
            "first_code": first_code.long(),
            "widths": widths,
            "offsets": widths.cumsum(0) - widths,
            "spread": (torch.repeat_interleave(widths) == torch.arange(len(widths))[:, None]).float(),
            "values": torch.cat([torch.arange(1.0, width + 1) for width in widths.tolist()]),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)
        starts = np.arange(0, math.prod(self.shape), self.shape[-1])
        self._column_of_code_zero = (starts[:, None] + constants["offsets"].numpy() - 1).flatten()
        self._top = np.tile(widths.numpy(), len(starts)).astype(np.min_scalar_type(int(widths.max())))

    def forward(self, cells: Tensor) -> Tensor:
        if self.noisy:
            return self._interpolate(cells)
        stated = cells - self.first_code
        codes = stated.clamp_min(0).minimum(self.widths)
        if cells.is_floating_point():
            hot = self._interpolate(codes)
        else:
            hot = torch.zeros((len(codes), *self.shape), device=codes.device)
            hot.scatter_(-1, (codes - 1).clamp_min_(0).add_(self.offsets), codes.clamp_max(1).float())
        return hot.scatter_add_(-1, self.offsets.expand_as(codes), (stated - codes).float())

    def _interpolate(self, codes: Tensor) -> Tensor:
        """Equals one-hot on whole numbers, and is linear between them."""
        gaps = torch.addmm(-self.values, codes.reshape(-1, len(self.spread)).float(), self.spread)
        return gaps.abs_().neg_().add_(1).clamp_min_(0).view(len(codes), *self.shape)

    def ones(self, cells: Tensor) -> tuple[np.ndarray, np.ndarray] | None:
        """The rows and columns of the ones in `self(cells).flatten(1)`, or None unless it is all zeros and ones."""
        if cells.is_floating_point() or self.shifted:
            return None
        codes = cells.numpy().reshape(len(cells), len(self._top))
        if (codes > self._top).any() or (cells.is_signed() and (codes < 0).any()):
            return None
        places = np.flatnonzero(codes != 0)
        rows = places // len(self._top)
        return rows, self._column_of_code_zero.take(places - rows * len(self._top)) + codes.take(places)


class Inputs(nn.Module):
    """`[rows, *space.shape]` to floats `[rows, height, width, channels]` for images and grids, else `[rows, size]`.

    Args:
        one_hot: False scales symbols like quantities.
        newest_frame: keep only the newest frame of a declared stack.
        standardize: standardise each entry by the statistics that `observe` gathers, and clip it at 5.
        measure_at: the observation's key. With it a vector of quantities is `Standardized`, whatever its bounds.
        center_at: the observation's key. With it an image is `Centered`.
    """

    def __init__(
        self,
        space: ObservationSpace,
        *,
        one_hot: bool = True,
        newest_frame: bool = False,
        standardize: bool = False,
        measure_at: NestedKey | None = None,
        center_at: NestedKey | None = None,
    ) -> None:
        super().__init__()
        self.layout, self.newest_frame = space.layout, newest_frame
        self.spatial, codes = space.is_image or space.is_grid, space.codes
        self.coding: OneHot | Scaled | Standardized | Centered
        if one_hot and codes is not None and codes.max() > 2:
            codes, first_code = (self.arrange(value[None])[0] for value in (codes, space.first_code))
            self.coding = OneHot(codes, first_code, noisy=space.layout.holds == "noisy_symbols")
        elif measure_at is not None and codes is None and not self.spatial:
            self.coding = Standardized(self.arrange(space.low[None]).numel(), measure_at)
        else:
            bounds = space.low, space.high, has_useful_bounds(space)
            scaled = Scaled(*(self.arrange(value[None])[0] for value in bounds))
            self.coding = Centered(scaled, center_at) if center_at is not None and space.is_image else scaled
        self.shape, self.symbolic = self.coding.shape, isinstance(self.coding, OneHot)
        self.moments = RunningMoments(self.shape) if standardize else None

    def arrange(self, observation: Tensor) -> Tensor:
        return self.layout.cells(observation, self.newest_frame)

    def convert(self, observation: Tensor) -> Tensor:
        return self.coding.forward(self.arrange(observation))

    def forward(self, observation: Tensor) -> Tensor:
        floats = self.convert(observation)
        if self.moments is None:
            return floats
        scale = (self.moments.variance + 1e-8).rsqrt().float()
        return floats.sub_(self.moments.mean.float()).mul_(scale).clamp_(-STANDARD_CLIP, STANDARD_CLIP)

    def observe(self, observation: Tensor) -> None:
        if self.moments is not None:
            for chunk in observation.split(chunk_rows(observation)):
                self.moments.update(self.convert(chunk))


def measure_inputs(network: nn.Module, steps: TensorDictBase) -> None:
    """Updates the statistics of the `Standardized` vectors and `Centered` images that `network` reads."""
    for inputs in network.modules():
        if isinstance(inputs, Inputs) and isinstance(coding := inputs.coding, Standardized | Centered):
            rows = steps[coding.key]
            coding.observe(inputs.arrange(rows.reshape(-1, *rows.shape[steps.ndim :])))
