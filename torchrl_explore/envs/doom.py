"""ViZDoom's scenarios (Kempka et al., 2016), seen in first person, as Gymnasium envs. Needs the `vizdoom` extra.

The package's own Gymnasium envs show a black screen as an episode's last observation, which a bonus would take for new.
"""

import contextlib
import importlib
import importlib.util
import math
import os
import tempfile
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from PIL import Image

from torchrl_explore.envs.simulator import MAX_ACTION_REPEAT, require_count
from torchrl_explore.errors import require

SHRINK = 3  # From the game's smallest screen, 120×160.
WITH_A_GOAL = ("basic", "deadly_corridor", "my_way_home", "predict_position")  # The others last until a death.


class Doom(gym.Env):
    """Action 0 does nothing, and each other one holds one of the scenario's buttons. Rewards are the scenario's.

    Args:
        scenario: the name of one of ViZDoom's configuration files.
        frame_skip: the game's tics in each step.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"]}  # type: ignore[misc]

    def __init__(self, scenario: str, frame_skip: int = 4, render_mode: str | None = None) -> None:
        require(importlib.util.find_spec("vizdoom"), "ViZDoom is not installed: install this package's 'vizdoom' extra")
        require_count(frame_skip=frame_skip, most=MAX_ACTION_REPEAT)
        vizdoom = importlib.import_module("vizdoom")
        self.game = game = vizdoom.DoomGame()
        game.load_config(str(Path(vizdoom.scenarios_path, f"{scenario}.cfg")))
        game.set_window_visible(False)
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        game.set_doom_config_path(os.devnull)
        # The game draws nothing once its own time is up, so the limit is kept here.
        self.time_limit = game.get_episode_timeout() or np.inf
        game.set_episode_timeout(0)
        self.coordinates = vizdoom.GameVariable.POSITION_X, vizdoom.GameVariable.POSITION_Y
        self.buttons = np.eye(game.get_available_buttons_size() + 1)[:, 1:].tolist()
        self.has_goal, self.frame_skip, self.render_mode = scenario in WITH_A_GOAL, frame_skip, render_mode
        self.action_space = gym.spaces.Discrete(len(self.buttons))
        self.observation_space = gym.spaces.Box(0, 255, (math.ceil(120 / SHRINK), math.ceil(160 / SHRINK), 3), np.uint8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        if not self.game.is_running():
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # It leaves a folder behind.
                self.game.init()
        self.game.set_seed(int(self.np_random.integers(2**31)))
        self.game.new_episode()
        self.tics = 0
        return self._look()

    def step(self, action: Any) -> Any:
        tics = int(min(self.frame_skip, self.time_limit - self.tics))
        reward = self.game.make_action(self.buttons[action], tics)
        self.tics += tics
        ended, (observation, info) = self.game.is_episode_finished(), self._look()
        if self.has_goal:
            info["success"] = ended and not self.game.is_player_dead()
        return observation, reward, ended, not ended and self.tics >= self.time_limit, info

    def _look(self) -> tuple[np.ndarray, dict[str, Any]]:
        if (state := self.game.get_state()) is not None:  # At a goal or a death there is none, and the last one stays.
            self.screen = state.screen_buffer
        position = [self.game.get_game_variable(coordinate) for coordinate in self.coordinates]
        return np.asarray(Image.fromarray(self.screen).reduce(SHRINK)), {"position": position}

    def render(self) -> Any:
        return self.screen

    def close(self) -> None:
        self.game.close()
