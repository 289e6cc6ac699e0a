"""Actions that sometimes repeat (Machado et al., 2018)."""

import torch
from tensordict import TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor
from torchrl.data import Composite

from torchrl_explore.errors import require, require_fraction
from torchrl_explore.transforms.noise import NoiseTransform, reset_mask


class StickyActions(NoiseTransform):
    """With `probability`, the env repeats the action it last executed. An episode's first action never sticks.

    It acts once a step of the env that it wraps. A rollout keeps the action that the policy chose.
    """

    previous: Tensor
    has_previous: Tensor

    def __init__(self, probability: float = 0.25, *, seed: int | None = None) -> None:
        super().__init__(seed)
        require_fraction(probability=probability)
        self.probability = probability
        self.carry(previous=torch.int64, has_previous=torch.bool)

    def transform_action_spec(self, action_spec: Composite) -> Composite:
        self._refuse_to_stack()
        return action_spec

    def _refuse_to_stack(self) -> None:
        own = self.env_attribute("sticky_probability")
        require(
            not own,
            f"this Atari env is already {own} sticky: set make_env's sticky_probability, or make it 0 to use "
            "StickyActions",
        )

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        chosen = tensordict.get(self.action_key)
        sticks = self.randomness.uniform(*tensordict.batch_size, device=chosen.device) < self.probability
        executed = chosen.clone()
        if self.has_previous.numel():
            executed = self.previous.where(expand_as_right(sticks & self.has_previous, chosen), chosen)
        self._buffers.update(previous=executed, has_previous=torch.ones_like(sticks))
        self.rewrite_action(tensordict, executed)
        return tensordict

    def _reset(self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase) -> TensorDictBase:
        mask = reset_mask(tensordict)
        if mask is None:
            self._refuse_to_stack()
            self.forget()
        elif self.has_previous.numel():
            self.has_previous = self.has_previous & ~mask
        return tensordict_reset
