"""Copies of a Gymnasium env: vectors, images and dicts of both, with discrete or continuous actions."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tensordict import NestedKey
from torchrl.data import TensorSpec

from torchrl_explore.declared_layouts import declare_layout
from torchrl_explore.envs.actions import action_format
from torchrl_explore.envs.observations import Keys, ObservationReader, nested_spaces
from torchrl_explore.envs.simulator import Arrays, IndexedSimulatorEnv, Outcome
from torchrl_explore.errors import SettingError, require
from torchrl_explore.state import derive_seed

STEP_RESULT = "(observation, reward, terminated, truncated, info)"


def number(value: Any, name: str) -> float:
    """A reward or flag, which envs also give as an array, tensor or list of one element."""
    if isinstance(value, float | int):
        return value
    try:
        return float((value if hasattr(value, "item") else np.asarray(value)).item())
    except ValueError, TypeError, RuntimeError:
        raise SettingError(f"the env's {name} must be one number, not {' '.join(repr(value).split()):.80}") from None


def require_gymnasium_interface(env: gym.Env) -> None:
    for name in ("observation_space", "action_space"):
        require(isinstance(getattr(env, name, None), gym.Space), f"the env's {name} must be a gymnasium.spaces.Space")
    try:
        inspect.signature(env.unwrapped.reset).bind(seed=None, options=None)
    except TypeError:
        raise SettingError("the env's reset must take seed and options: reset(self, seed=None, options=None)") from None


def stacked_keys(env: gym.Env, reader: ObservationReader) -> list[NestedKey]:
    """The entries that still have the shape which a `FrameStackObservation` among `env`'s wrappers gave them."""
    while isinstance(env, gym.Wrapper) and not isinstance(env, gym.wrappers.FrameStackObservation):
        env = env.env
    shapes = {path: space.shape for path, space in nested_spaces(env.observation_space)}
    stacks = isinstance(env, gym.Wrapper)
    return [key for key, leaf in reader.leaves.items() if stacks and shapes.get(leaf.path) == leaf.space.shape]


class GymnasiumEnv(IndexedSimulatorEnv):
    """Copies of one Gymnasium env, stepped in turn.

    Args:
        make: builds one copy.
        keys: the parts of a Dict or Tuple observation to keep.
        action_repeat: the env's steps for each of the agent's.
    """

    backend = "gymnasium"

    def __init__(
        self,
        make: Callable[[], gym.Env],
        num_envs: int,
        device: torch.device | None = None,
        *,
        keys: Keys = None,
        action_repeat: int = 1,
    ) -> None:
        first = make()
        require_gymnasium_interface(first)
        reader = ObservationReader(first.observation_space, keys)
        action, write_actions = action_format(first.action_space)
        super().__init__(num_envs, self.entry_specs(reader), action, device, action_repeat)
        self.copies = [first] + [make() for _ in range(num_envs - 1)]
        self.reader, self.write_actions = reader, write_actions
        self._one_choice = isinstance(first.action_space, gym.spaces.Discrete)
        self._seeds: dict[int, int] = {}
        declare_layout(self, dict.fromkeys(stacked_keys(first, reader), "stack"))
        if first.has_wrapper_attr("observation_layout"):
            declare_layout(self, reader.kept_part(first.get_wrapper_attr("observation_layout")))

    def entry_specs(self, reader: ObservationReader) -> dict[NestedKey, TensorSpec]:
        return reader.specs

    def entries(self, observations: Arrays, indices: np.ndarray) -> Arrays:
        """What the envs at `indices` report, given their observations."""
        return observations

    def reset_seed(self, index: int) -> int | None:
        return self._seeds.pop(index, None)

    def seed_simulator(self, seed: int) -> None:
        self._seeds = {index: derive_seed(seed, index) for index in range(self.num_envs)}

    def reset_simulator(self, indices: np.ndarray) -> Arrays:
        rows = []
        for index in indices.tolist():
            try:
                result = self.copies[index].reset(seed=self.reset_seed(index))
            except gym.error.DependencyNotInstalled as error:
                raise SettingError(f"cannot reset the env: {error}") from error
            is_pair = isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)
            require(is_pair, "the env's reset must return (observation, info), not the observation alone")
            rows.append(self.reader.copy(result[0]))
        return self.entries(self.reader.stack(rows), indices)

    def step_envs(self, actions: np.ndarray, indices: np.ndarray) -> Outcome:
        actions = self.write_actions(actions)
        rows, outcomes = [], []
        for index, action in zip(
            indices.tolist(), actions.tolist() if self._one_choice else map(np.asarray, actions), strict=True
        ):
            try:
                observation, reward, terminated, truncated, _ = self.copies[index].step(action)
            except ValueError as error:
                # Gymnasium's wrappers unpack the result too, so it may never arrive here.
                if "values to unpack (expected 5" in str(error):
                    raise SettingError(f"the env's step must return five values, {STEP_RESULT}: {error}") from error
                raise
            rows.append(self.reader.copy(observation))
            outcomes.append(
                (number(reward, "reward"), number(terminated, "terminated"), number(truncated, "truncated"))
            )
        rewards, terminations, truncations = np.array(outcomes, float).T
        return self.entries(self.reader.stack(rows), indices), rewards, terminations != 0, truncations != 0

    def render_frame(self) -> np.ndarray:
        """The first env as an RGB picture. Needs `render_mode="rgb_array"`."""
        return np.asarray(self.copies[0].render())

    def close(self, *, raise_if_closed: bool = True) -> None:
        for copy in self.copies:
            copy.close()
