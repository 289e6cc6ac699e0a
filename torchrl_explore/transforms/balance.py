"""The balance of the env's reward and the bonus, which sets itself."""

import math

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import Transform

from torchrl_explore.errors import SettingError, require, require_fraction, require_non_negative
from torchrl_explore.modules.memory import episode_ages
from torchrl_explore.moments import RunningMoments, discounted_sums
from torchrl_explore.state import Carrier
from torchrl_explore.transforms.placement import REWARD_KEY, is_placeholder, refuse_replay_buffer

LARGEST_REWARD = 30.0  # After scaling. It is what a goal is worth, or a first, lone reward.
DENSE_WORTH = 3.0  # What one standard deviation of a dense reward's discounted sum is worth.
REACH = 300  # The steps that one telling reward guides.
PATIENCE = 50_000  # The steps over which guidance is averaged.


class Balance(Carrier, Transform):
    """Replaces `("next", "reward")` by `reward_scale × reward + weight × bonus_share × bonus`, after `NormalizeBonus`.

    `reward_scale` is 1 over the spread of the env's rewards, so their units do not matter. `bonus_share` starts at 1
    and falls as the reward comes to guide more of the steps. It rises again if the reward falls silent.
    The env's own reward is kept under `("next", "env_reward")`.

    Args:
        weight: of the normalised bonus, until the reward is found.
        gamma: the learner's discount.
        yielding: where the reward guides every step, the bonus keeps exp(−yielding) of its weight: by default 2%.

    Example:
        >>> from torchrl_explore import NormalizeBonus, RepeatableNovelty, make_env
        >>> env = make_env("MountainCar-v0", num_envs=2, seed=0)
        >>> batch = Balance()(NormalizeBonus()(RepeatableNovelty.from_env(env)(env.rollout(8))))
        >>> batch["next", "env_reward"].unique()
        tensor([-1.])
    """

    returns: Tensor
    previous: Tensor
    silence: Tensor
    largest: Tensor
    found: Tensor
    guidance: Tensor

    def __init__(self, weight: float = 0.15, *, gamma: float = 0.99, yielding: float = 4.0) -> None:
        super().__init__()
        require_non_negative(weight=weight, yielding=yielding)
        require_fraction(gamma=gamma)
        self.weight, self.gamma, self.yielding = weight, gamma, yielding
        self.moments = RunningMoments((3,))  # Of each reward, its discounted sum, and whether it is other than 0.
        for name in ("largest", "guidance"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))
        self.register_buffer("found", torch.tensor(False))
        self.carry(returns=torch.float64, previous=torch.float64, silence=torch.int64)

    @property
    def reward_scale(self) -> float:
        # Rare rewards count one by one. Rewards that come at every step pile up, and count by their sum.
        (of_rewards, of_sums, _), density = self.moments.std.tolist(), float(self.moments.mean[2])
        spread = max(of_rewards + density * of_sums / DENSE_WORTH, float(self.largest) / LARGEST_REWARD)
        return 1 / spread if self.largest > 0 else 1.0

    @property
    def bonus_share(self) -> float:
        return math.exp(-self.yielding * float(self.guidance))

    @torch.no_grad()
    def _observe(self, batch: TensorDictBase) -> None:
        """Takes in the env's own rewards of `[*envs, T]` steps, in the order of collection."""
        require(batch.ndim, "Balance takes rollouts of [*envs, T] steps")
        reward, done, terminated = (
            batch["next", key].reshape(-1, batch.shape[-1]).to(self.found.device)
            for key in ("reward", "done", "terminated")
        )
        reward = reward.double()
        if len(self.returns) != len(reward):
            self.returns, self.previous = torch.zeros_like(reward[:, 0]), reward[:, :1]
            self.silence = torch.full_like(self.returns, REACH, dtype=torch.int64)
        self.largest.copy_(self.largest.maximum(reward.abs().max()))

        # A goal's reward stays at the largest scale, where it outweighs the bonus as it is. So it is left out.
        before = torch.cat([self.previous, reward[:, :-1]], 1)
        reward = reward.where(~(terminated & (reward > before.clamp_min(0))), before)
        returns, self.returns = discounted_sums(reward, self.gamma, self.returns, done)
        self.moments.update(torch.stack([reward, returns, reward != 0], -1))

        # The charge for a death shows only what to avoid. An agent that has found nothing else would stand still.
        reward = reward.where(~(terminated & (reward < before.clamp_max(0))), before)
        # A reward that is the same at every step tells nothing, except where an episode's end cuts it off.
        telling = (reward != torch.cat([self.previous, reward[:, :-1]], 1)) | (terminated & (reward != 0))
        self.previous = reward[:, -1:].clone()
        self.found |= telling.any()
        telling |= self.found & (reward > 0)
        silence = episode_ages(telling, self.silence)  # Steps since the last telling reward.
        self.silence = silence[:, -1] + 1
        guided = (silence < REACH).double().mean()
        self.guidance.lerp_(guided, -math.expm1(-reward.numel() / PATIENCE))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        self.rescale(tensordict)
        bonus = self.weight * self.bonus_share * tensordict[REWARD_KEY]
        return tensordict.set(("next", "reward"), tensordict["next", "reward"] + bonus)

    def rescale(self, batch: TensorDictBase) -> float:
        """Takes in a batch and scales its reward, but adds no bonus, for a learner that keeps the two apart.

        Returns the scale.
        """
        if not is_placeholder(batch):
            self._observe(batch)
        reward, scale = batch["next", "reward"], self.reward_scale
        batch.set(("next", "env_reward"), reward).set(("next", "reward"), scale * reward)
        return scale

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        refuse_replay_buffer(self, "follows each env's return through time")
        return tensordict

    def _reset(self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase) -> TensorDictBase:
        raise SettingError("Balance works on whole batches: use it in the collector's postproc, not in an env")
