"""The convolutions that each named architecture applies to an image or a grid."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from torchrl_explore.encoders.grid_convolution import GridConvolution
from torchrl_explore.layout import LARGE_SIDE

Layers = Sequence[tuple[int, int, int, int]]  # Channels, kernel, stride and padding of each convolution.
NATURE: Layers = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
SMALL: Layers = [(16, 2, 1, 0), (32, 2, 1, 0), (64, 2, 1, 0)]
FEWEST_PATCHES = 4


class Architecture(NamedTuple):
    """`on_grids` also serves images that are too small for `on_images`. `hidden` linear layers follow both."""

    on_images: Layers = ()
    on_grids: Layers = ()
    hidden: Sequence[int] = ()
    one_hot_grids: bool = False  # The papers' networks read a grid's codes as scaled numbers.
    patches: tuple[int, int] | None = None  # Their side and channels, in place of `on_images`.


ARCHITECTURES = {
    "fast": Architecture([(16, 8, 4, 0), (32, 4, 2, 0), (32, 3, 1, 0)], one_hot_grids=True),
    "patches": Architecture(one_hot_grids=True, patches=(8, 32)),
    "small_patches": Architecture(one_hot_grids=True, patches=(6, 16)),
    "nature": Architecture(NATURE, SMALL),
    "tecle_policy": Architecture(NATURE, SMALL, [256]),
    "tecle_embedding": Architecture([(32, 3, 2, 1)] * 4, [(32, 3, 2, 1)] * 3),
    "residual": Architecture(),
}


class ChannelsFirst(nn.Module):
    """Reorders the axes only: memory stays channels-last, on which convolutions run fastest."""

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.permute(0, 3, 1, 2)


class FlattenCells(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class ResidualBlock(nn.Sequential):
    def __init__(self, channels: int) -> None:
        halves = [(nn.GroupNorm(1, channels), nn.ReLU(), nn.Conv2d(channels, channels, 3, padding=1)) for _ in range(2)]
        super().__init__(*halves[0], *halves[1])

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + super().forward(inputs)


def residual_layers(channels: int, pooled: bool) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width in (16, 32, 32):
        pool = [nn.MaxPool2d(3, 2, 1)] if pooled else []
        layers += [nn.Conv2d(channels, width, 3, padding=1), *pool, ResidualBlock(width), ResidualBlock(width)]
        channels = width
    return [*layers, nn.ReLU()]


def patch_layers(height: int, width: int, channels: int, side: int, features: int) -> list[nn.Module]:
    """One convolution over patches that do not overlap. The bottom and right are padded, so no pixel is dropped."""
    side = min(side, min(height, width) // FEWEST_PATCHES)
    margins = (0, -width % side, 0, -height % side)
    padding = [nn.ZeroPad2d(margins)] if any(margins) else []
    return [*padding, nn.Conv2d(channels, features, side, stride=side), nn.ReLU(inplace=True)]


def convolutions(architecture: str, shape: tuple[int, ...], is_image: bool) -> list[nn.Module]:
    """The layers for maps of `[height, width, channels]`. There are none where a linear layer reads every cell."""
    side, channels = min(shape[:2]), shape[2]
    if side <= 3:
        return []
    if architecture == "residual":
        return residual_layers(channels, pooled=is_image)
    large, named = is_image and side >= LARGE_SIDE, ARCHITECTURES[architecture]
    if named.patches and is_image:
        return patch_layers(shape[0], shape[1], channels, *named.patches)
    layers: list[nn.Module] = []
    for width, kernel, stride, padding in named.on_images if large else named.on_grids:
        layers += [(nn.Conv2d if large else GridConvolution)(channels, width, kernel, stride, padding), nn.ReLU(large)]
        channels = width
    return layers
