"""A world seen through a camera that glides."""

import gymnasium as gym
import numpy as np


class Mural(gym.Env):
    """A window on a long, mottled wall, whose colour changes every 48 pixels. It moves by `stride` pixels."""

    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Box(0, 255, (24, 24, 3), np.uint8)

    def __init__(self, stride=1, length=576, sprite=False):
        rng = np.random.default_rng(0)
        colours = rng.uniform(0, 155, (1, 12, 3)).repeat(48, 1)
        wall = (colours + rng.uniform(0, 100, (12, 288, 3)).repeat(2, 0).repeat(2, 1)).astype(np.uint8)
        self.wall, self.stride, self.sprite = wall[:, :length], stride, sprite

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.at = int(self.np_random.integers(576))
        self.start = self.at
        return self.picture(), {}

    def picture(self):
        image = np.roll(self.wall, -(self.start if self.sprite else self.at), 1)[:, :24].copy()
        if self.sprite:
            image[:2, self.at % 24] = 255
        return image

    def step(self, action):
        self.at += self.stride * (1 if action else -1)
        return self.picture(), 0.0, False, False, {}
