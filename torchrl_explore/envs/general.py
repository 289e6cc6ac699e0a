"""Every env that is not MiniGrid, Atari or the maze, on Gymnasium or on envpool."""

import importlib
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from tensordict import NestedKey
from torchrl.data import Bounded, TensorSpec

from torchrl_explore.declared_layouts import declare_layout
from torchrl_explore.envs.actions import action_format
from torchrl_explore.envs.crafter import crafter_score
from torchrl_explore.envs.frames import FRAME_OPTIONS
from torchrl_explore.envs.infos import PoolInfos
from torchrl_explore.envs.observations import Keys, ObservationReader
from torchrl_explore.envs.pool import PooledEnv, PoolTask, envpool_ids, read_spaces, use_envpool
from torchrl_explore.envs.registry import (
    CRAFTER,
    NAMED_IDS,
    constructor_options,
    find_spec,
    make_single,
    require_separate,
)
from torchrl_explore.envs.simulator import Arrays, Outcome, SimulatorEnv, require_count
from torchrl_explore.envs.tracked import TrackedEnv
from torchrl_explore.envs.wrappers import read_wrappers, wrapped
from torchrl_explore.errors import SettingError, require, require_choice, unknown

OWN_OPTIONS = ("keys", "action_repeat")
GYMNASIUM_OPTIONS = (*OWN_OPTIONS, "positions", "wrappers")
# Parts of envpool's configuration that `make_env` sets, or that its stepping depends on.
POOL_SETTINGS = {
    "num_envs",
    "batch_size",
    "num_threads",
    "max_num_players",
    "seed",
    "env_seed",
    "gym_reset_return_info",
}
RENDER_OPTIONS = ("from_pixels", "render_mode", "render_width", "render_height", "render_camera_id")
POINT_MAZE_SIZES = {"OPEN": (7, 5), "U": (5, 5), "MEDIUM": (8, 8), "LARGE": (12, 9)}  # Columns and rows, with walls.


def true_bounds(space: gym.Space) -> gym.Space:
    """Where envpool means no lower bound, it states the smallest positive float."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(name, true_bounds(part)) for name, part in space.items()])
    if isinstance(space, spaces.Box) and space.low.dtype.kind == "f":
        limits = np.finfo(space.low.dtype)
        low = np.where(space.low == limits.tiny, -np.inf, space.low)
        return spaces.Box(low, np.where(space.high == limits.max, np.inf, space.high), space.shape, low.dtype.type)
    return space


class GeneralPooledEnv(PooledEnv):
    """Any of envpool's tasks for one player."""

    def __init__(
        self, task: PoolTask, num_envs: int, device: torch.device | None, *, keys: Keys = None, action_repeat: int = 1
    ) -> None:
        spec = task.spec()
        require(spec.config.max_num_players == 1, f"'{task.id}' has several players, and one agent is supported")
        observation_space, action_space = map(true_bounds, read_spaces(spec))
        reader, (action, write_actions) = ObservationReader(observation_space, keys), action_format(action_space)
        super().__init__(task, num_envs, reader.specs | self.extra_specs(), action, device, action_repeat)
        self.reader, self.write_actions, self.infos = reader, write_actions, PoolInfos(num_envs)
        if (frames := getattr(spec.config, "frame_stack", getattr(spec.config, "stack_num", 1))) > 1:
            declare_layout(self, {key: f"stack{frames}" for key, part in reader.specs.items() if part.ndim > 1})

    def extra_specs(self) -> dict[NestedKey, TensorSpec]:
        return {}

    def read(self, observation: Any, info: dict[str, Any]) -> Arrays:
        self._info = info
        return self.reader.read_batch(observation)

    def reset_simulator(self, indices: np.ndarray) -> Arrays:
        for index in indices.tolist():
            self.infos.end(index)
        return super().reset_simulator(indices)

    def step_envs(self, actions: np.ndarray, indices: np.ndarray) -> Outcome:
        outcome = super().step_envs(self.write_actions(actions), indices)
        self.infos.note(self._info)
        return outcome


class TrackedPointMazeEnv(GeneralPooledEnv):
    """Also reports the ball's cell as column and row, and how many `"cells"` it has been in during this episode."""

    def __init__(self, task: PoolTask, num_envs: int, device: torch.device | None, **options: Any) -> None:
        super().__init__(task, num_envs, device, **options)
        config = task.spec().config
        self.size = np.array(POINT_MAZE_SIZES[config.maze_map.partition("_")[0]])
        self.cells_per_metre = np.array([1, -1]) / config.maze_size_scaling  # Rows count downwards.
        self.visited = np.zeros((num_envs, *self.size), bool)

    def extra_specs(self) -> dict[NestedKey, TensorSpec]:
        return {"position": Bounded(0, 255, (2,), dtype=torch.uint8), "cells": Bounded(1, 255, (1,), dtype=torch.int64)}

    def reset_simulator(self, indices: np.ndarray) -> Arrays:
        self.visited[indices] = False
        return super().reset_simulator(indices)

    def read(self, observation: Any, info: dict[str, Any]) -> Arrays:
        indices = info["env_id"]
        metres = observation["achieved_goal"].reshape(len(indices), -1)[:, -2:]  # The newest, if frames are stacked.
        cell = (metres * self.cells_per_metre + self.size / 2).clip(0, self.size - 1).astype(np.uint8)
        self.visited[indices, cell[:, 0], cell[:, 1]] = True
        return super().read(observation, info) | {"position": cell, "cells": self.visited[indices].sum((1, 2))[:, None]}


def make_pooled(env_id: str, num_envs: int, device: torch.device | None, options: dict[str, Any]) -> SimulatorEnv:
    fields = PoolTask(env_id).spec().config._fields
    own = [*OWN_OPTIONS, *(["positions"] if env_id.startswith("PointMaze") else [])]
    require("wrappers" not in options, f"wrappers need a Gymnasium env, and this '{env_id}' is envpool's")
    require(
        "positions" in own or not options.get("positions"), f"'{env_id}' has no position: use map=[0,1] or the like"
    )
    own += FRAME_OPTIONS
    for name in options:
        require(name not in POOL_SETTINGS, f"'{name}' is no option of '{env_id}': the run's settings decide it")
        require_choice(f"option of '{env_id}':", name, [*own, *RENDER_OPTIONS, *sorted(set(fields) - POOL_SETTINGS)])
    require_count(max_episode_steps=options.get("max_episode_steps", 1))
    kind = TrackedPointMazeEnv if options.pop("positions", False) else GeneralPooledEnv
    ours = {name: options.pop(name) for name in OWN_OPTIONS if name in options}
    if "use_combined_action" in fields:  # ViZDoom's buttons as one choice. Otherwise they pass for a continuous box.
        options.setdefault("use_combined_action", True)
    return kind(PoolTask(env_id, options, envs_per_thread=16), num_envs, device, **ours)


def unknown_env(env_id: str) -> SettingError:
    for package in ("minigrid", "ale_py"):
        importlib.import_module(package)
    pooled = envpool_ids()
    if env_id in pooled:
        return SettingError(f"only envpool has '{env_id}'; use backend=envpool")
    error = unknown("env", env_id, [*gym.registry, *pooled, *NAMED_IDS, "maze"])
    return error if pooled else SettingError(f"{error} (envpool's ids need this package's 'fast' extra)")


def native_options(env_id: str, backend: str) -> list[str]:
    """Those that the env's own constructor names."""
    spec = find_spec(env_id)
    if (spec is None or backend == "envpool") and backend != "gymnasium" and env_id in envpool_ids():
        return list(PoolTask(env_id).spec().config._fields)
    return [] if spec is None else constructor_options(spec)


def make_general(
    env_id: str, num_envs: int, backend: str, device: torch.device | None, /, **options: Any
) -> SimulatorEnv:
    """`options` are `GYMNASIUM_OPTIONS` and the env's own. A name that the env's constructor has always goes to it."""
    spec = find_spec(env_id)
    if (spec is None or backend == "envpool") and use_envpool(backend, env_id):
        return make_pooled(env_id, num_envs, device, options)
    if spec is None:
        raise unknown_env(env_id)
    try:
        theirs = constructor_options(spec)
    except SettingError as error:
        raise SettingError(f"{error}; or use backend=envpool") if env_id in envpool_ids() else error from None
    ours = {name: options.pop(name) for name in GYMNASIUM_OPTIONS if name in options and name not in theirs}
    wrappers = read_wrappers(ours.pop("wrappers", None))
    env = TrackedEnv(lambda: wrapped(make_single(spec, options), wrappers), num_envs, device, **ours)
    require_separate(env.copies)
    if spec.entry_point == CRAFTER:
        env.infos.score = crafter_score
    return env
