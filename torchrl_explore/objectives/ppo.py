"""TorchRL's clipped PPO loss, in fewer operations and without its one wait for the device."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Size, Tensor, nn
from torch.distributions import Distribution
from torchrl.objectives import AUTO_LOSS_MASK_KEYS, ClipPPOLoss

from torchrl_explore.agents.actor_critic import Agent
from torchrl_explore.encoders.network import Network

LEAST_ADVANTAGE_SPREAD = 1e-6  # As in TorchRL.
# The short way serves these values of `ClipPPOLoss`'s options, and any of the four that follow.
PLAIN_OPTIONS = {"functional": False, "loss_critic_type": "l2", "log_explained_variance": False}
FREE_OPTIONS = {"clip_epsilon", "normalize_advantage", "critic_coeff", "entropy_coeff"}


class AnalyticEntropyPPOLoss(ClipPPOLoss):
    """A `ClipPPOLoss` that takes a short way for an `Agent` under the recipe's options, with the same results.

    With ρ = π(a)/π_old(a), the objective is −min(ρ A, clip(ρ, 1 − ε, 1 + ε) A). Other networks, options, keys and
    masks, and any subclass, go through TorchRL's own code.

    Args:
        bounds_coeff: of `"loss_bounds"`, an `Agent`'s `overshoot`. Far beyond its bounds every sample of an action is
            clipped alike, so the policy neither explores nor gets a gradient that could bring it back.
    """

    def __init__(
        self,
        actor_network: nn.Module,
        critic_network: nn.Module | None = None,
        *,
        bounds_coeff: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(actor_network, critic_network, **options)
        self.bounds_coeff = (
            bounds_coeff if isinstance(actor_network, Agent) and not actor_network.actions.discrete else 0
        )
        fixed = {name: value for name, value in options.items() if name not in FREE_OPTIONS}
        plain = type(self) is AnalyticEntropyPPOLoss and isinstance(actor_network, Agent) and fixed == PLAIN_OPTIONS
        plain = (
            plain
            and isinstance(critic_network, Network)
            and self.critic_coeff is not None
            and not self._asymmetric_clip
        )
        self._plain_setup = self._setup() if plain else None

    def _setup(self) -> tuple[Any, ...]:
        """What can be changed after building, and would need TorchRL's code."""
        return *vars(self.tensor_keys).values(), self.reduction, self.loss_critic_type, self._loss_mask_keys()

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys, critic = self.tensor_keys, self.critic_network
        advantage = tensordict.get(keys.advantage, None)
        masked = any(tensordict.get(key, None) is not None for key in AUTO_LOSS_MASK_KEYS)
        if self._plain_setup != self._setup() or masked or advantage is None or advantage.shape[-1] != 1:
            losses = super().forward(tensordict)
            if self.bounds_coeff:
                losses.set("loss_bounds", self._bounds_loss(self.actor_network.get_dist(tensordict.copy())))
            return losses
        steps, advantage = tensordict.copy(), advantage.squeeze(-1)
        if self.normalize_advantage and advantage.numel() > 1:
            advantage = (advantage - advantage.mean()) / advantage.std().clamp_min(LEAST_ADVANTAGE_SPREAD)
        policy = self.actor_network.get_dist(steps)
        log_ratio = policy.log_prob(steps[keys.action]) - steps[keys.sample_log_prob]
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - self.clip_epsilon, 1 + self.clip_epsilon)
        value = critic(*(steps[key] for key in critic.in_keys))
        report = {
            "loss_objective": -torch.minimum(ratio * advantage, clipped * advantage).mean(),
            "loss_critic": self.critic_coeff * nn.functional.mse_loss(value, steps[keys.value_target]),
        }
        if self.entropy_bonus:
            entropy = policy.entropy().mean()
            report |= {"loss_entropy": -self.entropy_coeff * entropy, "entropy": entropy.detach()}
        if self.bounds_coeff:
            report["loss_bounds"] = self._bounds_loss(policy)
        report |= diagnostics(log_ratio.detach(), ratio.detach(), clipped.detach())
        return TensorDict._new_unsafe(report, Size())

    def _bounds_loss(self, policy: Distribution) -> Tensor:
        return self.bounds_coeff * self.actor_network.overshoot(policy).mean()

    def _get_entropy(self, dist: Distribution, adv_shape: Size) -> Tensor:
        """TorchRL reads back whether the entropy is finite, to fall back on sampling. An `Agent`'s always is."""
        return dist.entropy().unsqueeze(-1)


def diagnostics(log_ratio: Tensor, ratio: Tensor, clipped: Tensor) -> dict[str, Tensor]:
    """What `ClipPPOLoss` logs. ESS is the effective sample size as a share of the rows, (Σρ)² / (n Σρ²)."""
    return {
        "clip_fraction": (clipped != ratio).float().mean(),
        "kl_approx": -log_ratio.mean(),
        "ESS": 1 / (len(ratio) * log_ratio.softmax(0).square().sum(0)),
        "max_ratio": ratio.max(),
        "mean_ratio": ratio.mean(),
    }
