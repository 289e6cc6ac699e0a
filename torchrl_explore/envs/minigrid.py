"""MiniGrid's egocentric view, on minigrid itself or on envpool."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import load_env_creator
from tensordict import NestedKey
from torchrl.data import Bounded, Categorical, TensorSpec

from torchrl_explore.envs.gymnasium import GymnasiumEnv, make_single
from torchrl_explore.envs.simulator import Arrays, Outcome, SimulatorEnv, use_envpool
from torchrl_explore.errors import require, require_choice
from torchrl_explore.state import derive_seed

TOP_CODES = (10, 5, 2)  # Object, colour, state. MiniGrid's own space says 255.
DONE_ACTION = 6
WALL, DOOR = 2, 4
ENVPOOL_OPTIONS = {"max_steps": "max_episode_steps", "render_mode": "render_mode"}
# Ids that the literature uses and minigrid lacks: an id of the same class, and what differs from it.
ADDED_IDS = {"MiniGrid-MultiRoom-N7-S4-v0": {"minNumRooms": 7, "maxNumRooms": 7, "maxRoomSize": 4}}
ENVPOOL_STAND_INS = {
    "MiniGrid-MultiRoom-N7-S4-v0": (
        "MiniGrid-MultiRoom-N6-v0",
        {"min_num_rooms": 7, "max_num_rooms": 7, "max_room_size": 4, "max_episode_steps": 140},
    )
}


def view_specs(side: int, positions: bool) -> dict[NestedKey, TensorSpec]:
    shape = (side, side, 3)
    high = torch.tensor(TOP_CODES, dtype=torch.uint8).expand(shape)
    specs = {"observation": Bounded(torch.zeros_like(high), high, shape, dtype=torch.uint8)}
    return specs | ({"position": Bounded(0, 255, (2,), dtype=torch.uint8)} if positions else {})


class MiniGridEnv(GymnasiumEnv):
    def __init__(
        self,
        make: Callable[[], gym.Env],
        num_envs: int,
        device: torch.device | None,
        layout_seed: int | None,
        positions: bool,
    ) -> None:
        self.__dict__.update(layout_seed=layout_seed, positions=positions)
        super().__init__(make, num_envs, device)

    def entry_specs(self, copy: Any) -> dict[NestedKey, TensorSpec]:
        return view_specs(copy.observation_space["image"].shape[0], self.positions)

    def read(self, copy: Any, observation: Any) -> list[Any]:
        return [observation["image"], copy.unwrapped.agent_pos] if self.positions else [observation["image"]]

    def reset_seed(self, index: int) -> int | None:
        return super().reset_seed(index) if self.layout_seed is None else self.layout_seed

    def reset_simulator(self, indices: np.ndarray) -> Arrays:
        entries = super().reset_simulator(indices)
        if self.layout_seed is not None:
            # The seed fixes the layout only; what moves at random afterwards differs between episodes.
            for index in indices.tolist():
                self.copies[index].unwrapped.np_random = self._moves.spawn(1)[0]
        return entries

    def seed_simulator(self, seed: int) -> None:
        super().seed_simulator(seed)
        self._moves = np.random.default_rng(seed)


def blocked_doors(states: list[Any]) -> np.ndarray:
    """For each of envpool's layouts, whether some door lacks two open sides."""
    kinds = np.array([state.grid[::3] for state in states]).reshape(len(states), states[0].width, -1)
    walls = np.pad(kinds == WALL, ((0, 0), (1, 1), (1, 1)))
    across, along = walls[:, :-2, 1:-1] | walls[:, 2:, 1:-1], walls[:, 1:-1, :-2] | walls[:, 1:-1, 2:]
    return ((kinds == DOOR) & across & along).any((1, 2))


class PooledMiniGridEnv(SimulatorEnv):
    """Resets finished envs by id, because envpool's own reset comes a step late and drops that action."""

    backend = "envpool"

    def __init__(
        self, env_id: str, options: dict[str, Any], num_envs: int, device: torch.device | None, positions: bool
    ) -> None:
        envpool = importlib.import_module("envpool")
        config = envpool.make_spec(env_id, **options).config
        specs = view_specs(config.agent_view_size, positions)
        super().__init__(num_envs, specs, Categorical(config.action_max + 1), device)
        self.positions, self.checks_doors = positions, "MultiRoom" in env_id
        # A step takes microseconds, so a second thread costs more than it saves until there are many envs.
        threads = max(1, min(torch.get_num_threads(), num_envs // 512))
        self.make_pool = lambda seeds: envpool.make_gymnasium(
            env_id, num_envs=len(seeds), env_seed=seeds, num_threads=threads, **options
        )

    def seed_simulator(self, seed: int) -> None:
        self.pool = self.make_pool([derive_seed(seed, index) for index in range(self.num_envs)])

    def reset_simulator(self, indices: np.ndarray) -> Arrays:
        return self.start_episodes(self.pool, indices)

    def start_episodes(self, pool: Any, slots: np.ndarray) -> Arrays:
        """envpool's MultiRoom, unlike minigrid's, can put a door in a room's corner. Such a layout is drawn again."""
        entries, rows = self.read(*pool.reset(slots)), np.arange(len(slots) if self.checks_doors else 0)
        while len(rows) and len(rows := rows[blocked_doors(pool.debug_states(slots[rows].astype(np.int32)))]):
            for key, values in self.read(*pool.reset(slots[rows])).items():
                entries[key][rows] = values
        return entries

    def step_simulator(self, actions: np.ndarray) -> Outcome:
        observation, reward, terminated, truncated, info = self.pool.step(actions)
        return self.read(observation, info), reward, terminated, truncated

    def read(self, observation: dict[str, np.ndarray], info: dict[str, np.ndarray]) -> Arrays:
        position = {"position": info["agent_pos"].astype(np.uint8)} if self.positions else {}
        return {"observation": observation["image"], **position}

    def render_frame(self) -> np.ndarray:
        return self.pool.render(env_ids=[0])[0]


class FixedLayoutPooledEnv(PooledMiniGridEnv):
    """envpool cannot reseed an env, so each episode takes an unused slot of a pool seeded alike throughout."""

    layout_seed: int

    def seed_simulator(self, seed: int) -> None:
        self.pools: dict[int, Any] = {}
        self.pool_size = max(1024, self.num_envs)
        self.episodes = np.zeros(self.num_envs, np.int64)  # Numbered in order of starting.
        self.started = 0

    def reset_simulator(self, indices: np.ndarray) -> Arrays:
        self.episodes[indices] = self.started + np.arange(len(indices))
        self.started += len(indices)
        self.pools = {
            number: self.pools.get(number) or self.make_pool([self.layout_seed] * self.pool_size)
            for number in np.unique(self.episodes // self.pool_size).tolist()
        }
        return self._gather(indices, lambda pool, slots, _: self.start_episodes(pool, slots))

    def step_simulator(self, actions: np.ndarray) -> Outcome:
        def step(pool: Any, slots: np.ndarray, rows: np.ndarray) -> Arrays:
            observation, reward, terminated, truncated, info = pool.step(actions[rows], slots)
            return self.read(observation, info) | {"reward": reward, "terminated": terminated, "truncated": truncated}

        arrays = self._gather(np.arange(self.num_envs), step)
        return arrays, arrays.pop("reward"), arrays.pop("terminated"), arrays.pop("truncated")

    def render_frame(self) -> np.ndarray:
        number, slot = divmod(int(self.episodes[0]), self.pool_size)
        return self.pools[number].render(env_ids=[slot])[0]

    def _gather(self, indices: np.ndarray, call: Callable[[Any, np.ndarray, np.ndarray], Arrays]) -> Arrays:
        numbers, slots = np.divmod(self.episodes[indices], self.pool_size)
        merged: Arrays = {}
        for number, pool in self.pools.items():
            rows = np.flatnonzero(numbers == number)
            for key, values in (call(pool, slots[rows], rows) if len(rows) else {}).items():
                merged.setdefault(key, np.empty((len(indices), *values.shape[1:]), values.dtype))[rows] = values
        return merged


def constructor_options(env_id: str) -> list[str]:
    """What the id's class and its bases accept, or nothing for an unknown id."""
    if env_id not in gym.registry:
        return []
    creator = load_env_creator(str(gym.registry[env_id].entry_point))
    signatures = [inspect.signature(base.__init__) for base in getattr(creator, "__mro__", ())]
    return [name for signature in signatures for name in signature.parameters if name not in ("self", "args", "kwargs")]


def make_minigrid(
    env_id: str,
    num_envs: int,
    backend: str,
    device: torch.device | None,
    /,
    *,
    layout_seed: int | None = None,
    positions: bool = False,
    **options: Any,
) -> SimulatorEnv:
    """
    Args:
        layout_seed: every episode starts from this one layout. The two backends draw different layouts from it.
        positions: also report the agent's cell under `"position"`, for coverage maps. No bonus reads it.
        options: go to minigrid's constructor. envpool understands `max_steps` and `render_mode` only.
    """
    require(
        layout_seed is None or (isinstance(layout_seed, int) and 0 <= layout_seed < 2**31),
        f"layout_seed must be a whole number from 0, not {layout_seed!r}",
    )
    pool_id, pool_options = ENVPOOL_STAND_INS.get(env_id, (env_id, {}))
    obstacles = [f"option '{name}'" for name in options if name not in ENVPOOL_OPTIONS]
    if layout_seed is not None and "Dynamic-Obstacles" in env_id:
        obstacles.append("layout_seed here, where it would also fix the obstacles' moves")
    require(
        backend != "envpool" or not obstacles, f"envpool cannot serve {', '.join(obstacles)}; use backend=gymnasium"
    )
    env: SimulatorEnv
    if not obstacles and use_envpool(backend, pool_id):
        pool_options = pool_options | {ENVPOOL_OPTIONS[name]: value for name, value in options.items()}
        kind = PooledMiniGridEnv if layout_seed is None else FixedLayoutPooledEnv
        env = kind(pool_id, pool_options, num_envs, device, positions)
        env.layout_seed = layout_seed
    else:
        importlib.import_module("minigrid")
        if env_id in ADDED_IDS and env_id not in gym.registry:
            gym.register(env_id, "minigrid.envs:MultiRoomEnv", kwargs=ADDED_IDS[env_id])
        known = constructor_options(env_id)
        for name in options if known else ():
            require_choice(f"option of '{env_id}':", name, ["layout_seed", "positions", *known])
        env = MiniGridEnv(lambda: make_single(env_id, **options), num_envs, device, layout_seed, positions)
    env.spare_action = DONE_ACTION if env.action_spec.n > DONE_ACTION else None
    env.noop_action = env.spare_action
    return env
