"""Any Gymnasium env: vectors, images and dicts of both, with discrete or continuous actions."""

import importlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from tensordict import NestedKey, unravel_key
from torchrl.data import Bounded, Categorical, MultiCategorical, TensorSpec

from torchrl_explore.envs.simulator import Arrays, Outcome, SimulatorEnv
from torchrl_explore.errors import SettingError, require, unknown
from torchrl_explore.state import derive_seed

Path = tuple[str | int, ...]


def make_single(env_id: str, **options: Any) -> gym.Env:
    """`gymnasium.make`, with errors that name the id or option at fault."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Papers name ids that have newer versions.
            return gym.make(env_id, disable_env_checker=True, **options)
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv):
        for family in ("minigrid", "ale_py"):
            importlib.import_module(family)
        raise unknown("env", env_id, [*gym.registry, "maze"]) from None
    except (gym.error.Error, ImportError, TypeError) as error:
        raise SettingError(f"cannot make env '{env_id}': {str(error).splitlines()[0]}") from error


def leaf_spec(space: gym.Space, role: str) -> TensorSpec:
    if isinstance(space, spaces.Discrete):
        return Categorical(int(space.n))
    if isinstance(space, spaces.Box):
        low, high = (torch.as_tensor(np.array(bound)) for bound in (space.low, space.high))
        dtype = torch.float32 if low.is_floating_point() else torch.uint8 if low.dtype == torch.uint8 else torch.int64
        if role == "observation" or dtype == torch.float32:
            return Bounded(low.to(dtype), high.to(dtype), space.shape, dtype=dtype)
    if role == "observation" and isinstance(space, spaces.MultiBinary):
        return Bounded(0, 1, space.shape, dtype=torch.uint8)
    if role == "observation" and isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        return MultiCategorical(space.nvec.tolist())
    raise SettingError(f"the {role} space {type(space).__name__} ({space}) is not supported")


def leaves(space: gym.Space, path: Path = ()) -> Iterator[tuple[Path, gym.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for name, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(part, (*path, name))
    else:
        yield path, space


class GymnasiumEnv(SimulatorEnv):
    """Copies of one Gymnasium env, stepped in turn. Dict and Tuple observations nest under `"observation"`."""

    backend = "gymnasium"

    def __init__(self, make: Callable[[], gym.Env], num_envs: int, device: torch.device | None = None) -> None:
        copies = [make()]
        entries = self.entry_specs(copies[0])
        super().__init__(num_envs, entries, leaf_spec(copies[0].action_space, "action"), device)
        self.copies = copies + [make() for _ in range(num_envs - 1)]
        self._leaves = list(leaves(copies[0].observation_space))
        self._dtypes = {key: torch.empty(0, dtype=spec.dtype).numpy().dtype for key, spec in entries.items()}
        self._seeds: dict[int, int] = {}

    def entry_specs(self, copy: gym.Env) -> dict[NestedKey, TensorSpec]:
        return {
            unravel_key(("observation", *map(str, path))): leaf_spec(space, "observation")
            for path, space in leaves(copy.observation_space)
        }

    def read(self, copy: gym.Env, observation: Any) -> list[Any]:
        """One env's entries, in the order of `entry_specs`."""
        values = []
        for path, space in self._leaves:
            value = observation
            for name in path:
                value = value[name]
            values.append(value - space.start if hasattr(space, "start") else value)
        return values

    def reset_seed(self, index: int) -> int | None:
        return self._seeds.pop(index, None)

    def seed_simulator(self, seed: int) -> None:
        self._seeds = {index: derive_seed(seed, index) for index in range(self.num_envs)}

    def reset_simulator(self, indices: np.ndarray) -> Arrays:
        rows = []
        for index in indices.tolist():
            copy = self.copies[index]
            rows.append(self.read(copy, copy.reset(seed=self.reset_seed(index))[0]))
        return self._stack(rows)

    def step_simulator(self, actions: np.ndarray) -> Outcome:
        space = self.copies[0].action_space
        if isinstance(space, spaces.Box):
            # A Gaussian policy samples beyond the bounds, and its log-probability needs the sample as it was.
            choices = list(actions.clip(space.low, space.high).astype(space.dtype))
        else:
            choices = (actions + getattr(space, "start", 0)).tolist()
        rows, outcomes = [], []
        for copy, action in zip(self.copies, choices, strict=True):
            observation, reward, terminated, truncated, _ = copy.step(action)
            rows.append(self.read(copy, observation))
            outcomes.append((float(reward), bool(terminated), bool(truncated)))
        rewards, terminations, truncations = map(np.array, zip(*outcomes, strict=True))
        return self._stack(rows), rewards, terminations, truncations

    def _stack(self, rows: list[list[Any]]) -> Arrays:
        columns = zip(self._dtypes.items(), zip(*rows, strict=True), strict=True)
        return {key: np.array(column, dtype) for (key, dtype), column in columns}

    def render_frame(self) -> np.ndarray:
        """The first env as an RGB picture. Needs `render_mode="rgb_array"`."""
        return np.asarray(self.copies[0].render())

    def close(self, *, raise_if_closed: bool = True) -> None:
        for copy in self.copies:
            copy.close()


def make_gymnasium(
    env_id: str, num_envs: int, backend: str, device: torch.device | None, /, **options: Any
) -> GymnasiumEnv:
    """`options` go to `gymnasium.make`."""
    require(backend != "envpool", f"backend=envpool serves MiniGrid and Atari, not '{env_id}'")
    return GymnasiumEnv(lambda: make_single(env_id, **options), num_envs, device)
