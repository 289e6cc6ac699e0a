"""The networks of SAC (Haarnoja et al., 2018): a squashed Gaussian policy and two Q-functions."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import InteractionType, TensorDictModuleBase
from tensordict.nn.probabilistic import interaction_type
from torch import Tensor, nn
from torch.nn import functional

from torchrl_explore.encoders.encoder import Encoder
from torchrl_explore.encoders.inputs import Inputs
from torchrl_explore.encoders.linear import Linear
from torchrl_explore.errors import require
from torchrl_explore.spaces import Spaces

LOG_STD_RANGE = -10.0, 2.0


def q_function(sizes: Sequence[int], layer_norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [Linear(inputs, outputs), *([nn.LayerNorm(outputs)] if layer_norm else []), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], 1))


class TwinCritics(nn.Module):
    """Two Q-functions, which share the encoder of images and grids."""

    def __init__(
        self,
        spaces: Spaces,
        *,
        hidden: Sequence[int],
        layer_norm: bool,
        standardize: bool = False,
        **encoder_options: Any,
    ) -> None:
        super().__init__()
        observations = spaces.observations
        self.encoder: Encoder | None = None
        self.inputs = nn.ModuleList()
        if any(space.is_image or space.is_grid for space in observations.values()):
            # The norm keeps the features from drowning the action.
            output = nn.Sequential(nn.LayerNorm(hidden[0]), nn.Tanh())
            self.encoder = Encoder(spaces, hidden[0], output=output, standardize_vectors=standardize, **encoder_options)
            size = self.encoder.size
        else:
            readers = [Inputs(space, measure_at=key if standardize else None) for key, space in observations.items()]
            self.inputs.extend(readers)
            size = sum(math.prod(inputs.shape) for inputs in readers)
        self.members = nn.ModuleList(q_function([size + spaces.action.size, *hidden], layer_norm) for _ in range(2))

    def features(self, *observations: Tensor) -> Tensor:
        """Of `[rows, ...]` observations."""
        if self.encoder is not None:
            return self.encoder(*observations)
        return torch.cat([inputs(value) for inputs, value in zip(self.inputs, observations, strict=True)], -1)

    def forward(self, features: Tensor, unit_action: Tensor) -> Tensor:
        """Both values, `[2, rows]`."""
        joined = torch.cat([features, unit_action], -1)
        return torch.stack([member(joined).squeeze(-1) for member in self.members])


class SoftActorCritic(TensorDictModuleBase):
    """A policy for continuous actions. It samples, unless TorchRL's exploration type is a deterministic one.

    Its networks work on *unit actions*, in which each bounded entry runs from −1 to 1, so that the entropy does not
    depend on the env's units. An entry without bounds is a plain Gaussian.

    Args:
        critics: acting does not need them. They are kept here so that a run can start from a saved policy.
    """

    centre: Tensor
    radius: Tensor
    bounded: Tensor

    def __init__(self, spaces: Spaces, encoder: Encoder, critics: TwinCritics) -> None:
        super().__init__()
        low, high = spaces.action.low, spaces.action.high
        require(
            not spaces.action.discrete, "SAC needs continuous actions, and this env's are discrete: use algorithm=dqn"
        )
        assert low is not None and high is not None
        self.actions, self.action_key = spaces.action, spaces.action_key
        self.encoder, self.head, self.critics = encoder, nn.Linear(encoder.size, 2 * self.actions.size), critics
        bounded = (high - low).isfinite()
        self.all_bounded = bool(bounded.all())
        self.register_buffer("bounded", bounded)
        self.register_buffer("centre", ((high + low) / 2).where(bounded, 0))
        self.register_buffer("radius", ((high - low) / 2).where(bounded, 1))
        self.in_keys, self.out_keys = list(spaces.observations), [self.action_key]
        self.log_prob_keys, self.dist_sample_keys = ["action_log_prob"], [self.action_key]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        mean, log_std = self.gaussian(*self.observations(tensordict))
        greedy = interaction_type() not in (None, InteractionType.RANDOM)
        unit_action = self._squash(mean if greedy else mean + log_std.exp() * torch.randn_like(mean))
        return tensordict.set(self.action_key, self.actions.write(self.centre + self.radius * unit_action.detach()))

    def observations(self, tensordict: TensorDictBase) -> list[Tensor]:
        return [tensordict.get(key) for key in self.in_keys]

    def unit_action(self, tensordict: TensorDictBase) -> Tensor:
        """The action that a collected step took."""
        action = self.actions.read(tensordict.get(self.action_key))
        return (action - self.centre) / self.radius.where(self.radius > 0, 1)

    def gaussian(self, *observations: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log standard deviation, before squashing."""
        mean, log_std = self.head(self.encoder(*observations)).chunk(2, -1)
        return mean, log_std.clamp(*LOG_STD_RANGE)

    def sample(self, *observations: Tensor) -> tuple[Tensor, Tensor]:
        """A unit action and its log-probability, both with gradients."""
        mean, log_std = self.gaussian(*observations)
        noise = torch.randn_like(mean)
        draw = mean + log_std.exp() * noise
        log_density = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
        log_slope = 2 * (math.log(2) - draw - functional.softplus(-2 * draw))  # log(1 − tanh²), without overflow.
        return self._squash(draw), (log_density - log_slope * self.bounded).sum(-1)

    def _squash(self, draw: Tensor) -> Tensor:
        return draw.tanh() if self.all_bounded else draw.tanh().where(self.bounded, draw)
