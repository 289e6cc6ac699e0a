"""Generalised advantage estimation over an extrinsic and an intrinsic stream."""

from collections.abc import Callable

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.objectives.value.functional import generalized_advantage_estimate as gae

from torchrl_explore.errors import require_fraction
from torchrl_explore.objectives.rewards import Rewards, shape_rewards


class TwoStreamGAE(nn.Module):
    """Writes `"advantage"` `[*envs, T, 1]` and `"value_target"` `[*envs, T, 2]`, extrinsic first.

    The env's reward and the bonus are two streams, each with its own value V and discount γ. For each
    (Schulman et al., 2016):

        δₜ = rₜ + γ (1 − terminatedₜ) V(o′ₜ) − V(oₜ)
        Aₜ = δₜ + γ λ (1 − doneₜ) Aₜ₊₁

    The stream's value target is Aₜ + V(oₜ), and the advantage is the sum of the two streams' Aₜ. V(oₜ) is what the
    policy wrote to `"state_value"` while collecting.

    Args:
        next_value: the two values `[count, 2]` of the next observations of `[count]` steps.
        intrinsic_episodic: False lets the intrinsic return run on through a termination, so that dying neither costs
            nor saves the agent any future bonus.
        extrinsic_weight, clip_reward, life_loss_terminal: see `shape_rewards`.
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
        self.next_value, self.gamma, self.intrinsic_gamma, self.lmbda = next_value, gamma, intrinsic_gamma, lmbda
        self.extrinsic_weight, self.intrinsic_episodic = extrinsic_weight, intrinsic_episodic
        self.clip_reward, self.life_loss_terminal = clip_reward, life_loss_terminal

    @torch.no_grad()
    def forward(self, batch: TensorDictBase, intrinsic_weight: float = 1.0) -> TensorDictBase:
        """`intrinsic_weight` multiplies the bonus."""
        rewards = self.rewards(batch, intrinsic_weight)
        truncated = batch["next", "done"] & ~batch["next", "terminated"]
        value, intrinsic_value = batch["state_value"].split(1, -1)
        next_value, next_intrinsic_value = self._next_values(batch, truncated).split(1, -1)

        done, terminated = rewards.done, rewards.terminated
        advantage, target = gae(self.gamma, self.lmbda, value, next_value, rewards.extrinsic, done, terminated)

        if not self.intrinsic_episodic:
            done, terminated = truncated, torch.zeros_like(terminated)
        intrinsic_advantage, intrinsic_target = gae(
            self.intrinsic_gamma, self.lmbda, intrinsic_value, next_intrinsic_value, rewards.intrinsic, done, terminated
        )

        batch.set("advantage", advantage + intrinsic_advantage)
        return batch.set("value_target", torch.cat([target, intrinsic_target], -1))

    def rewards(self, batch: TensorDictBase, intrinsic_weight: float = 1.0) -> Rewards:
        return shape_rewards(
            batch,
            extrinsic_weight=self.extrinsic_weight,
            intrinsic_weight=intrinsic_weight,
            clip_reward=self.clip_reward,
            life_loss_terminal=self.life_loss_terminal,
        )

    def _next_values(self, batch: TensorDictBase, truncated: Tensor) -> Tensor:
        """V(o′ₜ). It is the V(oₜ₊₁) that the batch holds, except at a truncation and at the rollout's last step.

        So a truncated episode is valued by its true last observation, and a return that runs on through a termination
        by the next episode's first.
        """
        missing = truncated.squeeze(-1).clone()
        missing[..., -1] = True
        values = batch["state_value"].roll(-1, -2)
        values[missing] = self.next_value(batch[missing])
        return values
