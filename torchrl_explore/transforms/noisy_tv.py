"""A television that the agent can switch on."""

from typing import Literal

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.data import Bounded, Categorical, Composite, OneHot

from torchrl_explore.errors import require, require_choice, require_positive
from torchrl_explore.spaces import ActionSpace, ObservationSpace
from torchrl_explore.transforms.noise import NoiseTransform, row_axis

TV_KINDS = ("shuffle", "static", "patch")
REMOTE_THRESHOLD = 0.5


class NoisyTV(NoiseTransform):
    """After the trigger action, that one observation is noise. The world itself is unchanged.

    Args:
        kind: `"shuffle"` permutes the rows, `"static"` draws the whole observation at random, and `"patch"` draws
            one corner.
        trigger: an existing action, or `"remote"` (or the first unused index) to add one. The default is the env's
            spare action (`done` on MiniGrid) where it has one, and a remote elsewhere. With continuous actions the
            remote is one more dimension, pressed above 0.5.
        idle_action: what the env does while a discrete remote is pressed.
        patch_size: the side of the patch. The default is 3/7 of the observation's, which is 3 cells on MiniGrid.

    Example:
        >>> from torchrl_explore import make_env
        >>> env = make_env("MiniGrid-Dynamic-Obstacles-8x8-v0").append_transform(NoisyTV("static", seed=0))
        >>> env.action_spec.n
        4
    """

    def __init__(
        self,
        kind: str = "shuffle",
        trigger: int | Literal["remote"] | None = None,
        *,
        seed: int | None = None,
        idle_action: int = 0,
        patch_size: int | None = None,
        observation_key: NestedKey = "observation",
    ) -> None:
        super().__init__(seed, observation_key)
        require_choice("kind of TV", kind, TV_KINDS)
        valid = trigger in (None, "remote") or (isinstance(trigger, int) and trigger >= 0)
        require(valid, f"trigger must be an action index or 'remote', not {trigger!r}")
        require_positive(patch_size=1 if patch_size is None else patch_size)
        self.kind, self.trigger, self.idle_action, self.patch_size = kind, trigger, idle_action, patch_size
        self.plugged_in = True  # False keeps the remote in the action spec and shows no noise.
        self._index: int | None = None

    @property
    def trigger_index(self) -> int:
        """The action, or continuous dimension, that switches the TV on."""
        if self._index is None:
            size = self.actions.size
            trigger = self.env_attribute("spare_action") if self.trigger is None else self.trigger
            index = trigger if isinstance(trigger, int) else size
            require(index <= size, f"trigger {index} is out of range: the env has {size} actions")
            require(self.actions.discrete or index == size, "with continuous actions the trigger must be 'remote'")
            require(0 <= self.idle_action < size, f"idle_action {self.idle_action} is not one of the env's {size}")
            self._index = index
        return self._index

    @property
    def has_remote(self) -> bool:
        return self.trigger_index == self.actions.size

    def pressed(self, action: Tensor) -> Tensor:
        """Whether each action, as the policy gives it, asks for the TV."""
        if not self.actions.discrete:
            return action[..., self.trigger_index] > REMOTE_THRESHOLD
        return self.actions.read(action) == self.trigger_index

    def transform_action_spec(self, action_spec: Composite) -> Composite:
        if self.has_remote:
            action_spec[self.action_key] = with_remote(action_spec[self.action_key], self.actions)
        return action_spec

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self.has_remote:
            action = tensordict.get(self.action_key)
            self._remote_pressed = self.pressed(action)
            if self.actions.discrete:
                idle = self.actions.read(action).masked_fill(self._remote_pressed, self.idle_action)
                self.rewrite_action(tensordict, self.actions.write(idle))
            else:
                self.rewrite_action(tensordict, action[..., :-1])
        return tensordict

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        on = self._remote_pressed if self.has_remote else self.pressed(tensordict.get(self.action_key))
        return self.corrupt_where(on, next_tensordict) if self.plugged_in else next_tensordict

    def corrupt(self, observations: Tensor, space: ObservationSpace) -> Tensor:
        if self.kind == "static" or not space.shape:
            return self.random_like(observations, space)
        axis = row_axis(space)
        if self.kind == "patch":
            sides = observations.shape[axis : axis + 2]
            corner = (slice(None),) * axis + tuple(slice(self.patch_size or max(1, round(n * 3 / 7))) for n in sides)
            observations[corner] = self.random_like(observations, space)[corner]
            return observations
        shape = [size if dim in (0, axis) else 1 for dim, size in enumerate(observations.shape)]
        order = self.randomness.uniform(*shape, device=observations.device).argsort(axis)
        shuffled = observations.gather(axis, order.expand_as(observations))
        if len(space.shape) == 1:  # The entries of a vector each have their own bounds.
            shuffled = shuffled.clamp(space.low.to(order.device), space.high.to(order.device)).to(observations.dtype)
        return shuffled


def with_remote(spec: Bounded | Categorical | OneHot, actions: ActionSpace) -> Bounded | Categorical | OneHot:
    wider = (*spec.shape[:-1], actions.size + 1)
    if actions.one_hot:
        return OneHot(actions.size + 1, wider, dtype=spec.dtype, device=spec.device)
    if actions.low is None or actions.high is None:
        return Categorical(actions.size + 1, spec.shape, dtype=spec.dtype, device=spec.device)
    require(len(actions.shape) == 1, f"a remote needs a flat continuous action, not one of shape {actions.shape}")
    low, high = torch.cat([actions.low, -torch.ones(1)]), torch.cat([actions.high, torch.ones(1)])
    return Bounded(low.expand(wider), high.expand(wider), wider, dtype=spec.dtype, device=spec.device)
