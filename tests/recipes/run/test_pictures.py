"""What training does for pictures: it centres them, and ends episodes that show nothing new."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from helpers import SMALL
from torchrl_explore import SettingError, Spaces, load_policy, make_env, recipes
from torchrl_explore.recipes.run.patience import Patience


class Slides(gym.Env):
    """A bar on a grey wall moves for six steps and then rests. Step 8 pays."""

    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Box(0, 255, (48, 48, 1), np.uint8)

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.picture(), {}

    def picture(self):
        image = np.full((48, 48, 1), 51, np.uint8)
        image[:16, 4 * min(self.time, 6) :][:, :4] = 255
        return image

    def step(self, action):
        self.time += 1
        return self.picture(), float(self.time == 8), False, self.time >= 40, {}


@pytest.mark.parametrize(("reward_free", "length"), [(True, 10), (False, 12)])
def test_an_episode_ends_so_many_steps_after_its_last_news(reward_free, length):
    env = make_env(Slides, 2)
    env = env.append_transform(Patience(4, Spaces.from_env(env), 2, reward_free=reward_free))
    after = env.rollout(25, break_when_any_done=False)["next"]
    assert (after["truncated"][1, :, 0].nonzero().flatten() + 1).tolist() == [length, 2 * length]
    assert not after["terminated"].any()


@pytest.mark.parametrize(("patience", "length"), [(4, 12), (None, 40)])
def test_patience_shortens_training_episodes_and_no_evaluation(tmp_path, patience, length):
    result = recipes.train(
        **SMALL, env=Slides, bonus="none", patience=patience, stagger=False, frames=256, out=tmp_path
    )
    assert (result.metrics["episode_length"][-1], result.summary["eval_episode_length"]) == (length, 40)


def test_patience_needs_a_picture(tmp_path):
    with pytest.raises(SettingError, match="patience looks at pictures"):
        recipes.train(**SMALL, env="CartPole-v1", patience=5, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("centered", "wall"), [(True, 0), (False, 0.2)])
def test_a_saved_policy_reads_pictures_less_their_mean(tmp_path, centered, wall):
    recipes.train(**SMALL, env=Slides, bonus="none", frames=128, out=tmp_path, **{"agent.center_images": centered})
    read = load_policy(tmp_path).encoder.inputs[0](make_env(Slides).reset()["observation"])
    torch.testing.assert_close(read[0, 16:], torch.full((32, 48, 1), float(wall)))
    assert read[0, :16, :4].min() > 0.9
