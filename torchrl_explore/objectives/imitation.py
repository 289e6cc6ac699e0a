"""Self-imitation (Oh et al., 2018): the agent keeps learning from the few times that it reached a reward."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import ReplayBuffer
from torchrl.objectives.value.functional import reward2go

from torchrl_explore.agents.actor_critic import Agent
from torchrl_explore.errors import require_fraction, require_non_negative, require_positive
from torchrl_explore.modules.memory import episode_ages
from torchrl_explore.objectives.minibatches import RowStorage, load_rows, saved_rows
from torchrl_explore.objectives.rewards import Rewards

COLLECTED_FOR_ONE_POLICY = ("action_log_prob", "logits", "advantage", "value_target")


class SelfImitation:
    """Remembers the steps that led to a reward of the env, and repeats those that did better than the critic expects.

        L = weight × mean(−log π(a | o) × max(R − V(o), 0))

    R is the step's discounted return and V the extrinsic value, which gets no gradient. An on-policy loss sees a rare
    success once. This one goes back to it until the critic has come to expect as much.

    Args:
        weight: of the loss, beside the agent's own.
        horizon: how many steps before a reward are remembered.
        capacity: of the memory, in steps. The oldest make room.
        rows: drawn for each `loss`.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        weight: float = 0.01,
        gamma: float = 0.99,
        horizon: int = 256,
        capacity: int = 16_384,
        rows: int = 256,
    ) -> None:
        require_non_negative(weight=weight)
        require_fraction(gamma=gamma)
        require_positive(horizon=horizon, capacity=capacity, rows=rows)
        self.agent, self.weight, self.gamma, self.horizon, self.capacity = agent, weight, gamma, horizon, capacity
        self.keys = [key for key in agent.training_keys if key not in COLLECTED_FOR_ONE_POLICY]
        storage = RowStorage(capacity, device=agent.policy_head.weight.device)
        self.memory = ReplayBuffer(storage=storage, batch_size=rows)
        self.recent: TensorDictBase | None = None  # `[envs, horizon + T]`, as a ring along time.
        self.steps = 0

    @torch.no_grad()
    def observe(self, batch: TensorDictBase, rewards: Rewards) -> None:
        """Takes in `[envs, T]` steps that `TwoStreamGAE` has seen, before `Agent.rescale_targets`."""
        if not self.weight:
            return
        steps = batch.select(*self.keys, strict=False)
        steps.update({"reward": rewards.extrinsic, "done": rewards.done, "waiting": torch.ones_like(rewards.done)})
        recent, order = self._append(steps)
        envs = (rewards.extrinsic > 0).flatten(1).any(1).nonzero()[:, 0]
        if not len(envs):
            return
        reward, done, waiting = (recent[key][envs][:, order] for key in ("reward", "done", "waiting"))
        chosen = waiting[..., 0] & leads_to_reward(reward[..., 0], done[..., 0], self.horizon)
        # The critic stands in for what has not happened yet.
        reward[:, -1] = batch["value_target"][envs, -1, :1]
        returns = reward2go(reward, done, self.gamma)
        rows, times = chosen.nonzero().T[:, -self.capacity :]
        places = envs[rows], order[times]
        recent["waiting"][places] = False
        kept = recent.exclude("reward", "done", "waiting")[places].set("return", returns[rows, times])
        self.memory.extend(kept)

    def _append(self, steps: TensorDictBase) -> tuple[TensorDictBase, Tensor]:
        """The ring with `steps` in it, and its places from the oldest to the newest."""
        count = steps.shape[1]
        if self.recent is None:
            self.recent = steps.new_zeros((len(steps), count * (1 + -(-self.horizon // count))))
        length = self.recent.shape[1]
        start = self.steps % length
        self.recent[:, start : start + count] = steps
        self.steps += count
        return self.recent, (torch.arange(length, device=steps["done"].device) + self.steps) % length

    def loss(self) -> dict[str, Tensor]:
        """Empty until a reward has been found."""
        if not len(self.memory):
            return {}
        steps = self.memory.sample().unsqueeze(1)  # A recurrent agent goes on from the state that it had then.
        log_prob = self.agent.get_dist(steps).log_prob(steps[self.agent.action_key])
        with torch.no_grad():
            gain = (steps["return"][..., 0] - self.agent.values_of(steps["_hidden"])[..., 0]).clamp_min(0)
        return {"loss_imitation": -self.weight * (gain * log_prob).mean(), "imitation_gain": gain.mean()}

    def state_dict(self) -> dict[str, Any]:
        return saved_rows(self.memory)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_rows(self.memory, state)


def leads_to_reward(reward: Tensor, done: Tensor, horizon: int) -> Tensor:
    """Along `[envs, T]`, whether the episode has a positive reward fewer than `horizon` steps ahead."""
    far = torch.full((len(reward),), horizon, device=reward.device)
    # With time reversed, the steps until an event are the age since it.
    to_reward, to_end = (episode_ages(events.flip(1), far).flip(1) for events in (reward > 0, done))
    return (to_reward < horizon) & (to_reward <= to_end)
