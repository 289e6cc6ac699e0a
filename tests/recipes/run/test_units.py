"""The agent reads a vector in any units, and its critic can have a trunk of its own."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from helpers import SMALL
from torchrl_explore import load_policy, make_env, recipes
from torchrl_explore.encoders.inputs import Standardized
from torchrl_explore.recipes import dqn, sac
from torchrl_explore.recipes.run import Run


class Signal(gym.Env):
    """Pays for naming the sign of a number, which it shows in its own units beside a constant."""

    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, scale=1.0, shift=0.0):
        self.scale, self.shift = scale, shift

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.number = self.np_random.standard_normal()
        return np.array([self.number * self.scale + self.shift, self.shift], np.float32), {}

    def step(self, action):
        reward = float(action == (self.number > 0))
        return self.reset()[0], reward, True, False, {}


@pytest.mark.parametrize("units", [{"env_options.scale": 1e-6}, {"env_options.shift": 1e4}])
def test_it_learns_in_units_that_it_otherwise_cannot_read(tmp_path, units):
    given = SMALL | units | {"env": Signal, "bonus": "none", "frames": 2048, "epochs": 4, "eval.episodes": 100}
    assert recipes.train(**given, out=tmp_path / "a").summary["eval_return"] > 0.85
    assert recipes.train(**given, **{"agent.standardize": False}, out=tmp_path / "b").summary["eval_return"] < 0.7


def test_the_statistics_are_those_of_all_rows():
    rows, reader = torch.randn(300, 3) * torch.tensor([1e-4, 1, 1e4]) + torch.tensor([0, 50, 0]), Standardized(3, "x")
    for part in rows.split(70):
        reader.observe(part)
    expected = (rows.double() - rows.double().mean(0)) / rows.double().std(0, correction=0)
    torch.testing.assert_close(reader(rows), expected.float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("recipe", "algorithm", "env"), [(dqn, "dqn", "CartPole-v1"), (sac, "sac", "Pendulum-v1")])
def test_target_networks_follow_the_statistics(tmp_path, recipe, algorithm, env):
    given = {key: value for key, value in SMALL.items() if key != "epochs"}
    given |= {"env": env, "algorithm": algorithm, "bonus.name": "none", "frames": 384, "out": str(tmp_path)}
    with Run(given | {f"{algorithm}.warmup_frames": 0, f"{algorithm}.target_momentum": 0.5}) as run:
        recipe.train(run)
    (name,) = [name for name, _ in run.parts["loss"].named_children() if name.startswith("target_") and "par" in name]
    target, source = (getattr(run.parts["loss"], each) for each in (name, name.removeprefix("target_")))
    (key,) = [key for key in source.keys(True, True) if key[-1] == "scale"]
    assert not source[key].allclose(torch.ones(()), rtol=0.3)
    assert target[key].allclose(source[key], rtol=0.3)


@pytest.mark.parametrize("recurrent_size", [0, 4])
def test_the_values_loss_leaves_the_actors_trunk_alone(tmp_path, recurrent_size):
    recipes.train(**SMALL, env="CartPole-v1", frames=128, out=tmp_path, **{"agent.recurrent_size": recurrent_size})
    agent = load_policy(tmp_path).requires_grad_(True)
    make_env("CartPole-v1", 2, seed=0).rollout(1, agent)["state_value"].sum().backward()
    assert all(weight.grad is not None for weight in agent.critic_encoder.parameters())
    # A memory is shared, and reads the actor's features.
    assert all((weight.grad is not None) == bool(recurrent_size) for weight in agent.encoder.parameters())
