"""Encoders from observations to feature vectors, for images, symbolic grids, vectors and dicts of them."""

import contextlib
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from torchrl_explore.encoders.convolutions import ARCHITECTURES, ChannelsFirst, FlattenCells, convolutions
from torchrl_explore.encoders.hashing import distinct_rows
from torchrl_explore.encoders.inputs import CHUNK_ENTRIES, Inputs
from torchrl_explore.encoders.linear import Linear
from torchrl_explore.encoders.network import Network
from torchrl_explore.encoders.symbol_linear import SymbolLinear, is_eager_cpu
from torchrl_explore.errors import require_choice, require_positive
from torchrl_explore.spaces import ObservationSpace, Spaces

MIN_ROWS_TO_DEDUPLICATE = 128
ROW_MULTIPLE = 16
CACHED_FRAMES = 64  # A CPU convolves this many at a time faster than a whole minibatch, because they stay in cache.
LARGE_CONVOLUTIONS = 2e6  # Multiplications for one image. The smallest network for Atari takes 2.7 million.
SYMBOL_DENSITY = 0.1  # About the share of a one-hot grid that `SymbolLinear` has to read.


class Branch(nn.Module):
    """One observation tensor to a flat vector of `size` numbers."""

    def __init__(self, space: ObservationSpace, inputs: Inputs, architecture: str) -> None:
        super().__init__()
        self.inputs = inputs
        layers = convolutions(architecture, inputs.shape, space.is_image) if inputs.spatial else []
        self.convolutional = bool(layers)
        self.chunk = CACHED_FRAMES if space.is_image else 0
        self.body = nn.Sequential(ChannelsFirst(), *layers, FlattenCells()) if layers else nn.Flatten()
        self.costs: list[int] = []  # The multiplications of each convolution, for one observation.
        with torch.no_grad(), contextlib.ExitStack() as hooks:
            for layer in self.body.modules():
                if isinstance(layer, nn.Conv2d):
                    hooks.enter_context(layer.register_forward_hook(self._note_cost))
            self.size = self.body(torch.zeros(1, *inputs.shape)).shape[1]
        self.body.to(memory_format=torch.channels_last)

    def _note_cost(self, layer: nn.Conv2d, _: object, maps: Tensor) -> None:
        self.costs.append(maps.numel() * layer.weight[0].numel())

    def forward(self, observation: Tensor) -> Tensor:
        if self.chunk and len(observation) > self.chunk and is_eager_cpu(observation):
            return torch.cat([self.body(self.inputs(frames)) for frames in observation.split(self.chunk)])
        floats = self.inputs.forward(observation)
        return self.body(floats) if floats.ndim > 2 else floats


class Encoder(nn.Module):
    """Observations `[*batch, *shape]`, one argument for each key, to features `[*batch, size]`.

    Args:
        size: of the features. None leaves the convolutions' output as it is.
        architecture: one of `ARCHITECTURES`; `docs/observations.md` describes them.
        hidden: more linear layers before the last.
        layer_norm: normalise each linear layer's output before its ReLU.
        output: a last module, such as an activation.
        newest_frame, standardize: see `Inputs`.
        standardize_vectors: read vectors by the statistics that `measure_inputs` gathers, not by their bounds.
        center_images: subtract the mean image, which `measure_inputs` gathers too.
        inputs: another encoder's `Inputs`, to share their statistics.
    """

    # What the layers compute in, without and with gradients. `set_precision` changes them.
    acting_dtype = learning_dtype = torch.float32

    def __init__(
        self,
        spaces: Spaces,
        size: int | None,
        *,
        architecture: str = "fast",
        hidden: Sequence[int] = (),
        layer_norm: bool = False,
        output: nn.Module | None = None,
        newest_frame: bool = False,
        standardize: bool = False,
        standardize_vectors: bool = False,
        center_images: bool = False,
        inputs: Sequence[Inputs] | None = None,
    ) -> None:
        super().__init__()
        require_choice("architecture", architecture, ARCHITECTURES)
        observations = list(spaces.observations.values())
        self.shapes = [space.shape for space in observations]
        self.inputs = list(inputs or ()) or [
            Inputs(
                space,
                one_hot=ARCHITECTURES[architecture].one_hot_grids or not space.is_grid,
                newest_frame=newest_frame,
                standardize=standardize,
                measure_at=key if standardize_vectors else None,
                center_at=key if center_images else None,
            )
            for key, space in spaces.observations.items()
        ]
        branches = [Branch(*pair, architecture) for pair in zip(observations, self.inputs, strict=True)]
        self.branches = nn.ModuleList(branches)
        self._convolving = sum(sum(branch.costs) for branch in branches)
        # Whether a stack of convolutions over images is most of its work. Only then does bfloat16 pay.
        stacks = [branch.costs for branch in branches if branch.chunk and len(branch.costs) > 1]
        self.is_large = sum(map(sum, stacks)) >= LARGE_CONVOLUTIONS
        only = self.inputs[0]
        sparse = len(branches) == 1 and only.symbolic and only.moments is None and not branches[0].convolutional
        self.size = sum(branch.size for branch in branches)
        if size is None and not all(branch.convolutional for branch in branches):
            size, hidden = 64, hidden or [128]
        layers: list[nn.Module] = []
        for width in [*ARCHITECTURES[architecture].hidden, *hidden, size] if size is not None else []:
            require_positive(layer_size=width)
            linear = SymbolLinear(only, width) if sparse and not layers else Linear(self.size, width)
            layers += [linear, *([nn.LayerNorm(width)] if layer_norm else []), nn.ReLU()]
            self.size = width
        self.head = nn.Sequential(*layers[:-1], *([output] if output else []))
        self.sparse = sparse
        self.repeats = len(observations) == 1 and observations[0].discrete and observations[0].is_grid and not sparse

    @property
    def multiplications(self) -> float:
        """About how many it takes to encode one observation."""
        dense = sum(layer.weight.numel() for layer in self.head if isinstance(layer, nn.Linear))
        sparse = sum(layer.weight.numel() for layer in self.head if isinstance(layer, SymbolLinear))
        return self._convolving + dense + SYMBOL_DENSITY * sparse

    def forward(self, *observations: Tensor) -> Tensor:
        dtype = self.learning_dtype if torch.is_grad_enabled() else self.acting_dtype
        if dtype is torch.float32:
            return self._features(observations)
        with torch.autocast(observations[0].device.type, dtype):
            return self._features(observations).float()

    def _features(self, observations: Sequence[Tensor]) -> Tensor:
        batch = observations[0].shape[: observations[0].ndim - len(self.shapes[0])]
        rows = self._rows(observations)
        encode: Callable[..., Tensor] = self._encode if torch.is_grad_enabled() else self._encode_in_chunks
        if self.repeats and is_eager_cpu(rows[0]) and len(rows[0]) >= MIN_ROWS_TO_DEDUPLICATE:
            # An agent in a grid world sees the same views again and again, so each is encoded once.
            distinct, inverse = distinct_rows(rows[0])
            # oneDNN builds a kernel for each new shape, so the count is rounded up with rows that nothing reads.
            distinct = torch.cat([distinct, rows[0][: -len(distinct) % ROW_MULTIPLE]])
            return encode(distinct).index_select(0, inverse).reshape(*batch, -1)
        features = encode(*rows)
        return features if len(batch) == 1 else features.reshape(*batch, -1)

    def observe(self, *observations: Tensor) -> None:
        """Updates the statistics of standardised inputs."""
        for inputs, rows in zip(self.inputs, self._rows(observations), strict=True):
            inputs.observe(rows)

    def _rows(self, observations: Sequence[Tensor]) -> list[Tensor]:
        return [value.reshape(-1, *shape) for value, shape in zip(observations, self.shapes, strict=True)]

    def _encode(self, *rows: Tensor) -> Tensor:
        if self.sparse:
            return self.head(*rows)
        parts = [branch(value) for branch, value in zip(self.branches, rows, strict=True)]
        return self.head(parts[0] if len(parts) == 1 else torch.cat(parts, 1))

    def _encode_in_chunks(self, *rows: Tensor) -> Tensor:
        step = max(1, CHUNK_ENTRIES // max(map(math.prod, self.shapes)))
        if len(rows[0]) <= step:
            return self._encode(*rows)
        return torch.cat([self._encode(*chunk) for chunk in zip(*(value.split(step) for value in rows), strict=True)])


def encoder_network(encoder: Encoder, spaces: Spaces, out_key: str = "features") -> Network:
    return Network(encoder, list(spaces.observations), [out_key])
