"""A bonus, `NormalizeBonus` and `Balance` for envs that another library steps, one step at a time."""

import os
import weakref
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tensordict import TensorDict
from torch import nn

from torchrl_explore.bonuses.base import Bonus
from torchrl_explore.bonuses.registry import BONUSES, bonus_class
from torchrl_explore.bonuses.steps import Steps
from torchrl_explore.checkpoints import read_state, write_state
from torchrl_explore.envs.foreign import ForeignEnv
from torchrl_explore.envs.observations import Keys
from torchrl_explore.envs.simulator import Arrays, require_count
from torchrl_explore.errors import Diverged, SettingError, require
from torchrl_explore.integrations.rollout import Outcome, Step, joined, only, reward_batches, steps_for, transitions
from torchrl_explore.spaces import ActionSpace
from torchrl_explore.transforms.balance import Balance
from torchrl_explore.transforms.normalize_bonus import NormalizeBonus
from torchrl_explore.transforms.placement import BONUS_KEY

Method = str | type[Bonus] | Bonus
FilePath = str | os.PathLike[str]
LIVING: weakref.WeakSet[Shaper] = weakref.WeakSet()


class Shaper(nn.Module):
    """Scores steps as they come, and learns once it has gathered enough of them.

    Args:
        bonus: a name, a class, or a bonus that you have built.
        space: of one env's observations, where `env` misstates it.
        weight: of the normalised bonus, until the env's reward is found. The default is `Balance`'s.
        gamma: the learner's discount.
        normalize: the mode of `NormalizeBonus`.
        frames_per_update: the steps, over all envs, that are gathered before the bonus learns.
        keys: the parts of a Dict or Tuple observation that the bonus reads.
        device: of the bonus. The default is the CPU, or where a built bonus is.
        training: whether to learn, and to add the bonus to the reward.
        options: go to the bonus's `from_env`.
    """

    def __init__(
        self,
        env: Any,
        bonus: Method,
        space: gym.Space | None = None,
        /,
        *,
        weight: float | None = None,
        gamma: float = 0.99,
        normalize: str = "centered",
        frames_per_update: int = 2048,
        keys: Keys = None,
        device: str | torch.device | None = None,
        training: bool = True,
        **options: Any,
    ) -> None:
        super().__init__()
        require_count(frames_per_update=frames_per_update)
        own = {"weight": weight, "gamma": gamma, "normalize": normalize, "frames_per_update": frames_per_update}
        self.settings = own | {"keys": keys} | options
        self.num_envs, self.training = env.num_envs, training
        self.frames_per_update = frames_per_update
        self._built_here = not isinstance(bonus, Bonus)
        self.env = ForeignEnv(env, keys, space=space, unflatten=self._built_here)
        self._options, self._takes_seed = options, self._built_here and options.get("seed") is None
        self.bonus = self._built(bonus).to(device)
        self.normalizer = NormalizeBonus(normalize, gamma=gamma).freeze()
        self.balance = Balance(gamma=gamma) if weight is None else Balance(weight, gamma=gamma)
        self.report: dict[str, float] = {}
        self._observation: Arrays = {}
        self._first = np.ones(self.num_envs, bool)
        self._held: list[Step] = []
        self._scored: list[tuple[Steps, np.ndarray]] = []
        self._outcomes: list[Outcome] = []
        self._unlearned = self._unmeasured = self._measured = 0  # Frames.
        self._peaks = np.zeros(2)  # The largest raw bonus and reward that were measured.
        self._note_weights()
        LIVING.add(self)

    def _built(self, bonus: Any) -> Bonus:
        if isinstance(bonus, Bonus):
            require(not self._options, f"{', '.join(self._options)} cannot change a bonus that is already built")
            missing = [key for key in bonus.in_keys if key not in self.env.reader.leaves]
            require(not missing, f"the bonus reads {missing}, but the env has {list(self.env.reader.leaves)}")
            actions = ActionSpace.from_spec(self.env.actions.spec)
            fits = (bonus.actions.discrete, bonus.actions.size) == (actions.discrete, actions.size)
            require(fits, "the bonus was built for other actions: build it from the env with all its wrappers")
            shared = bonus.has_memory and any(other.bonus is bonus for other in LIVING)
            require(not shared, "this bonus follows the episodes of another wrapper: pass copy.deepcopy(bonus)")
            bonus.forget()
            return bonus
        cls = bonus_class(bonus) if isinstance(bonus, str) else bonus
        require(isinstance(cls, type) and issubclass(cls, Bonus), f"bonus must be a name or a Bonus, not {bonus!r}")
        with torch.random.fork_rng([]):  # Adding the bonus must not change the random numbers of the rest.
            return cls.from_env(self.env.specs, **self._options)

    def seed(self, seed: int | None) -> None:
        """A bonus that has no seed of its own, and has done nothing yet, takes the seed that the envs get."""
        if self._takes_seed and seed is not None:
            options: dict[str, Any] = self._options | {"seed": seed}
            self.bonus.load_state_dict(type(self.bonus).from_env(self.env.specs, **options).state_dict())

    # Stepping.

    def begin(self, observation: Arrays, envs: np.ndarray | None = None) -> None:
        """Starts episodes at `observation`, in the envs of this mask or in all."""
        if envs is None or not self._observation:
            envs, self._observation = np.ones(self.num_envs, bool), observation
        for key, rows in observation.items():
            self._observation[key] = np.where(envs.reshape(-1, *[1] * (rows.ndim - 1)), rows, self._observation[key])
        self._first = self._first | envs
        # An episode that is cut short has ended too, for the return that `Balance` follows.
        if self._held:
            self._held[-1].done[envs] = True
        elif self._outcomes:
            self._outcomes[-1].done[envs, -1] = True
        elif len(self.balance.returns):
            self.balance.returns[torch.from_numpy(envs)] = 0

    def add(
        self,
        actions: Any,
        arrival: Arrays,
        reward: np.ndarray,
        terminated: np.ndarray,
        done: np.ndarray,
        real: np.ndarray | None = None,
    ) -> None:
        """Holds one step of each env for `shape`. Afterwards, call `begin` for the envs that have ended.

        Args:
            arrival: where each env arrived, which at an episode's end is its last observation.
            real: false for an env that only reset itself. It keeps its reward, and nothing learns from it.
        """
        require(self._observation, "reset the env through the bonus's wrapper before its first step")
        real = np.ones(self.num_envs, bool) if real is None else real
        action, flags = self.env.actions.read(actions, self.num_envs), map(np.array, (terminated, done, real))
        self._held.append(Step(self._observation, arrival, action, self._first | ~real, np.array(reward), *flags))
        self._observation, self._first = dict(arrival), done | ~real

    def shape(self) -> tuple[np.ndarray, np.ndarray]:
        """Scores the held steps. Returns the reward to learn from and the normalised bonus, both `[envs, T]`."""
        held, self._held = joined(self._held), []
        steps, reward = steps_for(self.bonus, held), held.reward
        with torch.no_grad():
            raw = self.bonus.score_steps(steps).cpu().numpy() * held.real
        outcome = Outcome(raw, reward.astype(np.float32), held.terminated != 0, held.done, held.real)
        if not self.training:
            return reward, self._normalized(outcome)
        self._gather(steps, outcome)
        bonus = self._normalized(outcome)
        shaped = self._reward_scale * reward + self.balance.weight * self._bonus_share * bonus
        if self._unlearned >= self.frames_per_update:
            self._learn()
        return np.where(held.real, shaped, reward).astype(np.result_type(reward, np.float32)), bonus

    def _normalized(self, outcome: Outcome) -> np.ndarray:
        entries = {BONUS_KEY: outcome.raw_bonus, "reward": outcome.reward, "terminated": outcome.terminated}
        steps = self.normalizer(TensorDict({"next": {key: torch.from_numpy(rows) for key, rows in entries.items()}}))
        return steps["next", BONUS_KEY].numpy() * outcome.real

    # Learning.

    def _gather(self, steps: Steps, outcome: Outcome) -> None:
        """Scales are measured on whole rollouts, but sooner while they are young or a value is far out of them."""
        sizes = np.abs([outcome.raw_bonus, outcome.reward]).max((1, 2))
        if not np.isfinite(sizes).all():
            cause = "bonus, or an observation that it reads," if np.isfinite(sizes[1]) else "env's reward"
            raise Diverged(f"the {cause} is not finite")
        self._takes_seed = False
        self._scored.append((steps, outcome.real))
        self._outcomes.append(outcome)
        self._unlearned += outcome.real.size
        self._unmeasured += outcome.real.size
        if (sizes > 2 * self._peaks).any() or self._unmeasured >= min(self._measured, self.frames_per_update):
            self._peaks = np.maximum(self._peaks, sizes)
            self._measure()

    def _measure(self) -> None:
        self.normalizer.unfreeze()
        for envs, batch in reward_batches(self._outcomes):
            with only(self.normalizer, envs), only(self.balance, envs):
                self.balance.rescale(self.normalizer(batch))
        self.normalizer.freeze()
        self._measured += self._unmeasured
        self._outcomes, self._unmeasured = [], 0
        self._note_weights()

    def _note_weights(self) -> None:
        self._reward_scale, self._bonus_share = self.balance.reward_scale, self.balance.bonus_share

    def _learn(self) -> None:
        scored, real = zip(*self._scored, strict=True)
        self._scored, self._unlearned = [], 0
        if (kept := np.concatenate(real, 1)).any():
            losses = self.bonus.update(transitions(self.bonus, list(scored), kept))
            self.report = {name: float(value) for name, value in losses.items()}
            self.report |= {"reward_scale": self._reward_scale, "bonus_share": self._bonus_share}

    # Saving.

    def save(self, path: FilePath) -> None:
        """Writes what has been learned, and the settings, as tensors and plain data."""
        names = {cls: name for name, cls in (BONUSES | {"none": bonus_class("none")}).items()}
        name = names.get(type(self.bonus)) if self._built_here else None
        progress = {"frames": self._measured, "peaks": self._peaks.tolist()}
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_state(Path(path), {"method": name, "settings": self.settings, "shaper": self.state_dict(), **progress})

    def restore(self, saved: dict[str, Any]) -> None:
        """Takes over what `read_saved` found. Running episodes are not resumed, so the envs may differ in number."""
        try:
            self.load_state_dict(saved["shaper"])
        except RuntimeError as error:
            reason = str(error).splitlines()[1].strip()
            raise SettingError(f"the saved bonus does not fit this env or method: {reason:.200}") from error
        for part in (self.bonus, self.normalizer, self.balance):
            part.forget()
        self._measured, self._peaks = saved["frames"], np.array(saved["peaks"])
        self._takes_seed = False
        self._note_weights()


def read_saved(path: FilePath, bonus: Method | None) -> tuple[dict[str, Any], Method]:
    """What `Shaper.save` wrote, and the bonus to load it into. A file never decides what is imported."""
    require(Path(path).is_file(), f"there is no file '{path}'")
    saved = read_state(Path(path))
    require("shaper" in saved, f"'{path}' was not saved by a bonus's wrapper")
    if bonus is None:
        require(saved["method"] in (*BONUSES, "none"), f"'{path}' holds a bonus of your own: pass it as bonus=")
    return saved, saved["method"] if bonus is None else bonus
