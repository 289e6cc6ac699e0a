"""What the off-policy recipes share: what their replay buffer keeps, and how its samples get their reward."""

from collections.abc import Iterator
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import RandomSampler, ReplayBuffer, Storage
from torchrl.envs import Compose, Transform

from torchrl_explore.bonuses.base import Bonus
from torchrl_explore.errors import require
from torchrl_explore.objectives.minibatches import load_rows, saved_rows, take_rows
from torchrl_explore.objectives.rewards import shape_rewards
from torchrl_explore.recipes.run import Run
from torchrl_explore.transforms.normalize_bonus import NormalizeBonus

DRAW_BYTES = 2**23  # Minibatches are drawn and scored together, up to this size.


def rescoring(bonus: Bonus, normalizer: NormalizeBonus) -> Compose:
    """The buffer's transform, which scores each sample anew and adds nothing to the normaliser's statistics.

    Memory is right only in the order of collection, so a bonus that has any keeps the score that it gave then.
    """
    if bonus.has_memory:
        return Compose()
    # A transform has one owner, and these two have the collector. A clone shares their weights and statistics.
    return Compose(Transform.clone(bonus), Transform.clone(normalizer).freeze())


def mix_rewards(sample: TensorDictBase, run: Run) -> TensorDictBase:
    """One Q-function learns the weighted sum of the env's reward and the bonus, with the weights as they are now."""
    rewards = shape_rewards(
        sample.set(("next", "reward"), run.balance.reward_scale * sample["next", "reward"]),
        extrinsic_weight=run.settings.extrinsic_weight,
        intrinsic_weight=run.bonus_weight,
        clip_reward=run.settings.clip_reward,
        life_loss_terminal=run.settings.life_loss_terminal,
    )
    mixed = {"reward": rewards.extrinsic + rewards.intrinsic, "done": rewards.done, "terminated": rewards.terminated}
    return sample.update({"next": mixed})


class ConsecutiveSampler(RandomSampler):
    """Draws rows at random, each followed by the next `steps` − 1, so that `Replay` can join them into one."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict[str, Any]]:
        starts, info = super().sample(storage, batch_size // self.steps)
        return (starts[:, None] + torch.arange(self.steps, device=starts.device)).flatten() % len(storage), info


def join_steps(rows: TensorDictBase, gamma: float) -> TensorDictBase:
    """`[rows, n]` steps as single ones with the n-step return. A row stops early where its episode or rollout ends."""
    stops = rows["next", "done"] | rows["rollout_end"]
    counted = stops.cumsum(1) == stops.long()  # No stop comes before these.
    count, discounts = counted.sum(1), gamma ** torch.arange(rows.shape[1], device=stops.device)[:, None]
    first = torch.arange(len(rows), device=stops.device) * rows.shape[1]
    flat = rows.reshape(-1)
    outcome = take_rows(flat["next"], first + count.flatten() - 1)
    outcome["reward"] = (rows["next", "reward"] * discounts * counted).sum(1)
    # TorchRL's value estimators discount what follows by gamma ** steps_to_next_obs.
    return take_rows(flat.exclude("next"), first).update({"next": outcome, "steps_to_next_obs": count})


class Replay:
    """Fills a buffer, and samples it by the run's `minibatch_size` and `return_steps`."""

    def __init__(self, buffer: ReplayBuffer, run: Run) -> None:
        self.buffer, self.run = buffer, run
        settings = run.settings
        self.steps = min(settings.replay.return_steps, settings.rollout_length) if settings.replay else 1
        if self.steps > 1:
            own = type(buffer.sampler) is not RandomSampler
            require(not own, f"a buffer with a sampler of its own needs {settings.algorithm}.return_steps=1")
            buffer.set_sampler(ConsecutiveSampler(self.steps))

    def add(self, batch: TensorDictBase) -> None:
        """Keeps the env's own reward, because the scale that `balance=auto` gives it goes on changing."""
        kept = batch.select("observation", "action", "action_mask", "next", strict=False).clone(recurse=False)
        if (own := kept["next"].pop("env_reward", None)) is not None:
            kept["next", "reward"] = own
        if self.steps > 1:
            kept["rollout_end"] = torch.zeros_like(kept["next", "done"])
            kept["rollout_end"][..., -1, :] = True
        self.buffer.extend(kept.reshape(-1))

    def minibatches(self, count: int) -> Iterator[TensorDictBase]:
        """Random steps, whose `("next", "reward")` holds the bonus too."""
        settings = self.run.settings
        rows = settings.minibatch_size * self.steps
        together = max(1, DRAW_BYTES // (rows * self.buffer.storage[:1].bytes()))
        for drawn in range(0, count, together):
            sample = mix_rewards(self.buffer.sample(rows * min(together, count - drawn)), self.run)
            if self.steps > 1:
                sample = join_steps(sample.reshape(-1, self.steps), settings.gamma)
            yield from sample.split(settings.minibatch_size)

    def state_dict(self) -> dict[str, Any]:
        return saved_rows(self.buffer)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_rows(self.buffer, state)
