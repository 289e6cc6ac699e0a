"""Copies of a Gymnasium env that also keep the numbers in its `info`, and can report the agent's position."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tensordict import NestedKey
from torchrl.data import TensorSpec, Unbounded

from torchrl_explore.envs.gymnasium import GymnasiumEnv
from torchrl_explore.envs.infos import EpisodeInfos
from torchrl_explore.envs.observations import ObservationReader
from torchrl_explore.envs.simulator import Arrays
from torchrl_explore.errors import SettingError, require

OBSERVED_POSITION = ("observation", "position")
NO_POSITION = (
    "the env has no position: give it info['position'], or map two entries of its observation, such as map=[0,1]"
)


class TrackedEnv(GymnasiumEnv):
    """
    Args:
        positions: also report x and y under `"position"`. They are NaN after a reset that does not tell them.
    """

    def __init__(
        self,
        make: Callable[[], gym.Env],
        num_envs: int,
        device: torch.device | None,
        *,
        positions: bool = False,
        **options: Any,
    ) -> None:
        self.__dict__.update(positions=positions)
        super().__init__(make, num_envs, device, **options)
        self.infos = EpisodeInfos(num_envs)
        self.copies = self.infos.watch(self.copies)

    def entry_specs(self, reader: ObservationReader) -> dict[NestedKey, TensorSpec]:
        return reader.specs | ({"position": Unbounded((2,))} if self.positions else {})

    def entries(self, observations: Arrays, indices: np.ndarray) -> Arrays:
        if self.positions:
            found: Any = observations.get(OBSERVED_POSITION)
            found = [self._position(index) for index in indices.tolist()] if found is None else found
            observations["position"] = first_two(found)
        return observations

    def _position(self, index: int) -> Any:
        copy: Any = self.copies[index]
        stepped = self.infos.running[index]
        info = copy.first_info if stepped is None else stepped
        if "position" in info:
            return np.ravel(info["position"])[:2]
        if "x_position" in info and "y_position" in info:  # Gymnasium's MuJoCo envs.
            return info["x_position"], info["y_position"]
        if copy.has_wrapper_attr("agent_pos"):
            return np.ravel(copy.get_wrapper_attr("agent_pos"))[:2]
        require(stepped is None, NO_POSITION)
        return np.nan, np.nan


def first_two(positions: Any) -> np.ndarray:
    try:
        return np.array(positions, np.float32)[:, [0, 1]].copy()
    except ValueError, TypeError, IndexError:
        raise SettingError(f"the env's position must be two numbers, not {positions[0]!r:.80}") from None
