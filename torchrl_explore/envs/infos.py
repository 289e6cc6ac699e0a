"""The numbers that an env reports in `info`, such as `success`, kept for each episode.

They stay out of the env's TensorDicts, whose keys are fixed before the first step: many envs report them only as an
episode ends, or only when it succeeds.
"""

import collections
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torchrl.envs import TransformedEnv

Numbers = dict[str, float]  # By dotted name. A flag stays a bool.
MOST_NAMES = 128
MOST_LEVELS = 4
MOST_WAITING = 2**16  # Episodes that nobody has taken. Outside a run, nobody does.


def numbers_in(info: Mapping[Any, Any], prefix: str = "", level: int = 1) -> Iterator[tuple[str, float]]:
    """The finite single numbers and flags, also of nested dicts."""
    for key, value in info.items():
        if isinstance(value, np.generic | np.ndarray | torch.Tensor) and math.prod(value.shape) == 1:
            value = value.item()
        if isinstance(value, Mapping) and level < MOST_LEVELS:
            yield from numbers_in(value, f"{prefix}{key}.", level + 1)
        elif isinstance(value, int | float) and abs(value) < 1e38:
            yield re.sub(r"[^\w.]+", "_", f"{prefix}{key}"), value if isinstance(value, bool) else float(value)


class EpisodeInfos:
    """What a batch of envs has reported. An episode is filed when its env is reset.

    Attributes:
        running: for each env, its episode's latest value under each key.
        score: for a benchmark with a score of its own, computes that from the numbers' means over episodes.
    """

    def __init__(self, num_envs: int) -> None:
        self.running: Any = [None] * num_envs
        self.score: Callable[[Numbers], float] | None = None
        self._ended: collections.deque[tuple[int, Numbers]] = collections.deque(maxlen=MOST_WAITING)

    def so_far(self, index: int) -> Numbers:
        return dict(itertools.islice(numbers_in(self.running[index] or {}), MOST_NAMES))

    def end(self, index: int) -> None:
        if self.running[index] is not None:
            self._ended.append((index, self.so_far(index)))
            self.drop(index)

    def drop(self, index: int) -> None:
        """Forgets an env's running episode, so that its reset files nothing."""
        self.running[index] = None

    def take(self) -> list[tuple[int, Numbers]]:
        """The env and the numbers of each episode that has ended since the last call, in order."""
        return [self._ended.popleft() for _ in range(len(self._ended))]

    def watch(self, copies: list[gym.Env]) -> list[gym.Env]:
        return [Watched(copy, self, index) for index, copy in enumerate(copies)]


def infos_of(env: TransformedEnv) -> EpisodeInfos | None:
    return vars(env.base_env).get("infos")


class PoolInfos(EpisodeInfos):
    """For envpool, whose `info` has an array for each key. A step only notes where each env's row is."""

    BOOKKEEPING = ("env_id", "players", "elapsed_step")

    def __init__(self, num_envs: int) -> None:
        super().__init__(num_envs)
        self.running = np.full(num_envs, None, object)

    def note(self, info: dict[str, Any]) -> None:
        self.running[info["env_id"]] = info

    def so_far(self, index: int) -> Numbers:
        info = self.running[index]
        row = info["env_id"].tolist().index(index)
        own = {key: rows for key, rows in info.items() if key not in self.BOOKKEEPING and isinstance(rows, np.ndarray)}
        return dict(numbers_in({key: rows[row] for key, rows in own.items()}))


class Watched(gym.Wrapper):
    """One copy of a Gymnasium env, which reports to `infos`."""

    def __init__(self, env: gym.Env, infos: EpisodeInfos, index: int) -> None:
        super().__init__(env)
        self.infos, self.index = infos, index
        self.first_info: dict[Any, Any] = {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.infos.end(self.index)
        result = self.env.reset(seed=seed, options=options)
        self.first_info = result[-1] if isinstance(result, tuple) and isinstance(result[-1], dict) else {}
        return result

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if (known := self.infos.running[self.index]) is None:
            known = self.infos.running[self.index] = {}
        if isinstance(info, dict):
            known.update(info)
        return observation, reward, terminated, truncated, info
