"""What one env observes and does, read from its specs. Default networks are built from these."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from tensordict import NestedKey, unravel_key
from torch import Tensor, nn
from torchrl.data import Binary, Bounded, Categorical, Composite, MultiCategorical, OneHot, TensorSpec, Unbounded
from torchrl.envs import EnvBase

from torchrl_explore.errors import SettingError, require, unknown

MAX_CODES = 32  # An integer entry with more values than this is a quantity, not a symbol.
MIN_IMAGE_SIDE = 36  # The least that the Nature CNN accepts.
UNBOUNDED = 1e6  # Gymnasium envs often state a huge bound to mean none.


@dataclass(frozen=True)
class ObservationSpace:
    """One observation tensor: its bounds, and whether it holds symbols, pixels or quantities."""

    low: Tensor
    high: Tensor
    discrete: bool
    categorical: bool = False

    @classmethod
    def from_spec(cls, spec: TensorSpec, batch_dims: int = 0) -> Self:
        shape = spec.shape[batch_dims:]
        if isinstance(spec, Bounded):
            low, high = (bound.expand(spec.shape)[(0,) * batch_dims] for bound in (spec.space.low, spec.space.high))
        elif isinstance(spec, OneHot | Binary):
            low, high = torch.tensor(0), torch.tensor(1)
        elif isinstance(spec, MultiCategorical):
            low, high = torch.tensor(0), spec.nvec.expand(spec.shape)[(0,) * batch_dims] - 1
        elif isinstance(spec, Categorical):
            low, high = torch.tensor(0), torch.tensor(spec.n - 1)
        elif isinstance(spec, Unbounded):
            bounds = (0, 255) if spec.dtype == torch.uint8 else (-math.inf, math.inf)
            low, high = map(torch.tensor, bounds)
        else:
            raise SettingError(f"observations of spec {type(spec).__name__} are not supported")
        low, high = (bound.cpu().float().expand(shape).clone() for bound in (low, high))
        return cls(low, high, not spec.dtype.is_floating_point, isinstance(spec, Categorical))

    @property
    def shape(self) -> torch.Size:
        return self.low.shape

    @property
    def bounded(self) -> Tensor:
        return (self.low > -UNBOUNDED) & (self.high < UNBOUNDED)

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] != self.shape[1] and self.shape[0] < self.shape[2]

    @property
    def is_image(self) -> bool:
        sides = self.shape[1:] if self.channels_first else self.shape[:2]
        return len(self.shape) in (2, 3) and min(sides) >= MIN_IMAGE_SIDE

    @property
    def is_grid(self) -> bool:
        return len(self.shape) == 3 and not self.is_image

    @property
    def codes(self) -> Tensor | None:
        """How many symbols each entry takes, or None for quantities.

        Additive noise widens both bounds alike, so a noisy grid's top code is still `low + high`.
        """
        top = self.low + self.high
        if self.is_image or not self.bounded.all():
            return None
        if self.discrete:
            symbolic = bool((self.low == 0).all()) and (self.categorical or top.max() < MAX_CODES)
        else:
            whole = torch.allclose(top, top.round(), atol=1e-3)
            symbolic = self.is_grid and whole and self.low.max() <= 0 and 1 < top.max().round() < MAX_CODES
        return top.round().long() + 1 if symbolic else None


@dataclass(frozen=True)
class ActionSpace:
    """`size` choices, as an index or one-hot, or a continuous action of `size` numbers."""

    size: int
    shape: tuple[int, ...] = ()
    one_hot: bool = False
    low: Tensor | None = None
    high: Tensor | None = None

    @classmethod
    def from_spec(cls, spec: TensorSpec, batch_dims: int = 0) -> Self:
        shape = tuple(spec.shape[batch_dims:])
        if type(spec) is OneHot and len(shape) == 1:
            return cls(spec.n, shape, one_hot=True)
        if type(spec) is Categorical and math.prod(shape) == 1:
            return cls(spec.n, shape)
        require(
            isinstance(spec, Bounded | Unbounded) and spec.dtype.is_floating_point,
            f"actions of spec {type(spec).__name__}{list(shape)} are not supported: "
            "use one discrete choice or a continuous box",
        )
        box = ObservationSpace.from_spec(spec, batch_dims)
        low, high = box.low.where(box.bounded, -math.inf), box.high.where(box.bounded, math.inf)
        return cls(math.prod(shape), shape, low=low.flatten(), high=high.flatten())

    @property
    def discrete(self) -> bool:
        return self.low is None

    def read(self, action: Tensor) -> Tensor:
        """An action as the env takes it, as an index `[...]` or a flat vector `[..., size]`."""
        if self.one_hot:
            return action.long().argmax(-1)
        leading = action.shape[: action.ndim - len(self.shape)]
        return action.reshape(leading).long() if self.discrete else action.reshape(*leading, self.size).float()

    def write(self, action: Tensor) -> Tensor:
        """The inverse of `read`."""
        if self.one_hot:
            return nn.functional.one_hot(action, self.size)
        return action.reshape((*(action.shape if self.discrete else action.shape[:-1]), *self.shape))

    def as_vector(self, action: Tensor) -> Tensor:
        """The result of `read` as network input, `[..., size]`."""
        if not self.discrete:
            return action
        return (action.unsqueeze(-1) == torch.arange(self.size, device=action.device)).float()


@dataclass(frozen=True)
class Spaces:
    """The observation tensors that the agent sees, by key, and its action."""

    observations: dict[NestedKey, ObservationSpace]
    action: ActionSpace
    action_key: NestedKey = "action"

    @classmethod
    def from_env(cls, env: EnvBase, observation_key: NestedKey = "observation") -> Self:
        """`observation_key` names one tensor, or a nested TensorDict whose leaves are all used."""
        key, batch_dims = unravel_key(observation_key), len(env.batch_size)
        if (spec := env.observation_spec.get(key, None)) is None:
            raise unknown("observation_key", key, map(str, env.observation_spec.keys(True)))
        leaves = {key: spec}
        if isinstance(spec, Composite):
            leaves = {unravel_key((key, name)): spec[name] for name in sorted(spec.keys(True, True), key=str)}
        require(len(env.action_keys) == 1, f"one action is supported, but the env has {env.action_keys}")
        return cls(
            {name: ObservationSpace.from_spec(leaf, batch_dims) for name, leaf in leaves.items()},
            ActionSpace.from_spec(env.full_action_spec[env.action_key], batch_dims),
            env.action_key,
        )

    def state_dict(self) -> dict[str, Any]:
        """Plain data, so that a checkpoint can rebuild a policy without its env."""
        return asdict(self)

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        observations = {key: ObservationSpace(**space) for key, space in state["observations"].items()}
        return cls(observations, ActionSpace(**state["action"]), state["action_key"])
