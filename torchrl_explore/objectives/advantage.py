"""Generalised advantage estimation over an extrinsic and an intrinsic stream."""

from collections.abc import Callable

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.objectives.value.functional import generalized_advantage_estimate

from torchrl_explore.errors import require_fraction


class TwoStreamGAE(nn.Module):
    """Writes `"advantage"` `[*envs, T, 1]` and `"value_target"` `[*envs, T, 2]`, extrinsic first.

    It reads the two values that the policy wrote to `"state_value"` while collecting, so `next_value` runs only on
    the steps whose next observation starts no later step. Both streams bootstrap a truncated episode from its true
    last observation.

    Args:
        next_value: the two values `[count, 2]` of the next observations of `[count]` steps.
        extrinsic_weight: multiplies the env's reward.
        intrinsic_episodic: False lets the intrinsic return run on through a termination, so that dying neither costs
            nor saves the agent any future bonus.
        clip_reward: train on the sign of the env's reward.
        life_loss_terminal: treat `("next", "life_lost")` as a termination.
    """

    def __init__(
        self,
        next_value: Callable[[TensorDictBase], Tensor],
        *,
        gamma: float = 0.99,
        intrinsic_gamma: float = 0.99,
        lmbda: float = 0.95,
        extrinsic_weight: float = 1.0,
        intrinsic_episodic: bool = False,
        clip_reward: bool = False,
        life_loss_terminal: bool = False,
    ) -> None:
        super().__init__()
        require_fraction(gamma=gamma, intrinsic_gamma=intrinsic_gamma, lmbda=lmbda)
        self.next_value, self.gammas, self.lmbda = next_value, (gamma, intrinsic_gamma), lmbda
        self.extrinsic_weight, self.intrinsic_episodic = extrinsic_weight, intrinsic_episodic
        self.clip_reward, self.life_loss_terminal = clip_reward, life_loss_terminal

    @torch.no_grad()
    def forward(self, batch: TensorDictBase, intrinsic_weight: float = 1.0) -> TensorDictBase:
        """`intrinsic_weight` multiplies the bonus. The advantage is the sum of the two streams'."""
        value, done, terminated = batch["state_value"], batch["next", "done"], batch["next", "terminated"]
        edge = (done & ~terminated).squeeze(-1)
        edge[..., -1] = True
        next_value = value.roll(-1, -2)
        next_value[edge] = self.next_value(batch[edge])

        cut = done & ~terminated
        if self.life_loss_terminal and (lost := batch.get(("next", "life_lost"), None)) is not None:
            done, terminated = done | lost, terminated | lost
        reward = batch["next", "reward"]
        reward = reward.sign() if self.clip_reward else reward
        rewards = self.extrinsic_weight * reward, intrinsic_weight * batch["next", "intrinsic_reward"]
        ends = (done, terminated), (done, terminated) if self.intrinsic_episodic else (cut, torch.zeros_like(cut))
        streams = zip(self.gammas, value.split(1, -1), next_value.split(1, -1), rewards, ends, strict=True)
        (extrinsic, extrinsic_target), (intrinsic, intrinsic_target) = (
            generalized_advantage_estimate(gamma, self.lmbda, now, following, gain, *flags)
            for gamma, now, following, gain, flags in streams
        )
        batch.set("advantage", extrinsic + intrinsic)
        return batch.set("value_target", torch.cat([extrinsic_target, intrinsic_target], -1))
