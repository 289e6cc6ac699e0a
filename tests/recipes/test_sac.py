"""SAC as a whole run, what it shares with DQN, and the keys that a bonus reads."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict
from torchrl.data import ReplayBuffer

from helpers import contents, weights
from torchrl_explore import load_policy, make_env, recipes
from torchrl_explore.checkpoints import load_checkpoint
from torchrl_explore.errors import SettingError
from torchrl_explore.objectives.minibatches import RowStorage
from torchrl_explore.recipes import build
from torchrl_explore.recipes.cli.evaluating import evaluate_folder
from torchrl_explore.recipes.replay import Replay
from torchrl_explore.recipes.settings import Settings
from torchrl_explore.recipes.settings.compose import validate

SAC = {"algorithm": "sac", "env": "Pendulum-v1", "bonus": "none", "frames": 128, "progress": False, "device": "cpu"}
SAC |= {"num_envs": 4, "rollout_length": 16, "minibatch_size": 16, "agent.hidden": [32, 32]}
SAC |= {"sac.warmup_frames": 0, "sac.updates_per_batch": 2, "eval.episodes": 2, "eval.max_steps": 8}
VECTOR, IMAGE = spaces.Box(-1, 1, (3,)), spaces.Box(0, 255, (16, 16, 3), np.uint8)
DICT = spaces.Dict(camera=IMAGE, body=spaces.Dict(joints=VECTOR, gear=spaces.Discrete(3)))
ODD_BOUNDS = spaces.Box(np.float32([[100, -np.inf], [0, 2]]), np.float32([[300, np.inf], [np.inf, 2]]))


def train(out, **settings):
    return recipes.train(**SAC | settings, out=out)


class Random(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), 1.0, False, False, {}


class Relay(gym.Env):
    """Shows a target from 10 to 14. Two steps after one shot it pays 1 less the miss. A blind shot averages 0."""

    action_space, observation_space = spaces.Box(10, 14, (1,)), spaces.Box(-2, 2, (3,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.target, self.time = self.np_random.uniform(-2, 2), 0
        return np.float32([self.target, 0, 0]), {}

    def step(self, action):
        self.time += 1
        self.miss = abs(action.item() - 12 - self.target) if self.time == 1 else self.miss
        over = self.time == 3
        return np.float32([0, self.time / 2, self.miss / 2]), over * (1 - self.miss), over, False, {}


def test_a_late_reward_reaches_the_first_action_through_the_discount(tmp_path):
    task = {"env": Relay, "frames": 3000, "num_envs": 16, "rollout_length": 8, "minibatch_size": 128, "lr": 0.01}
    task |= {"sac.updates_per_batch": 12, "sac.return_steps": 2, "sac.target_momentum": 0.8}
    task |= {"eval.episodes": 100, "eval.greedy": True}
    assert train(tmp_path / "far", **task, gamma=0.9).summary["eval_return"] > 0.75
    assert train(tmp_path / "blind", **task, gamma=0).summary["eval_return"] < 0.4


@pytest.mark.parametrize(
    ("observations", "actions", "bonus"),
    [
        (VECTOR, ODD_BOUNDS, "repeatable_novelty"),
        (IMAGE, spaces.Box(-1, 1, ()), "rnd"),
        (DICT, VECTOR, "tecle"),
        (spaces.Discrete(5), VECTOR, "icm"),
        (spaces.Box(0, 5, (5, 5, 2), np.uint8), VECTOR, "byol_explore"),
    ],
    ids=["vector", "image", "dict", "symbol", "grid"],
)
def test_any_observation_action_bounds_and_bonus(tmp_path, observations, actions, bonus):
    result = train(tmp_path, env=lambda: Random(observations, actions), bonus=bonus)
    assert np.isfinite([result.metrics[name] for name in ("loss_actor", "loss_qvalue", "entropy")]).all()
    assert weights(load_policy(tmp_path)).equal(weights(result.policy))


def test_a_run_repeats_resumes_and_starts_another(tmp_path):
    first = train(tmp_path / "a")
    assert weights(train(tmp_path / "b").policy).equal(weights(first.policy))
    assert evaluate_folder(tmp_path / "a", {})["eval_return"] == first.summary["eval_return"]
    assert weights(load_policy(tmp_path / "a", "best")).shape == weights(first.policy).shape

    train(tmp_path / "c", init_from=tmp_path / "a", seed=1, **{"sac.warmup_frames": 1000})
    started = load_checkpoint(tmp_path / "c")["parts"]["loss"]
    assert weights(load_policy(tmp_path / "c")).equal(weights(first.policy))
    targets = [key for key in started if key.startswith("target_") and key.endswith("weight") and "moments" not in key]
    assert targets
    assert all(started[key].equal(started[key.removeprefix("target_")]) for key in targets)

    train(tmp_path / "a", frames=192)
    parts = load_checkpoint(tmp_path / "a")["parts"]
    assert (parts["replay"]["count"], parts["optimizer"]["steps_0"]) == (192, 6)
    assert not any(parts["loss"][key].equal(parts["loss"][key.removeprefix("target_")]) for key in targets)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"env": "CartPole-v1"}, "SAC needs continuous actions"),
        ({"entropy_coeff": 0.1}, "entropy_coeff has no effect under algorithm=sac"),
        ({"dqn.buffer_size": 500}, "dqn.buffer_size has no effect under algorithm=sac"),
        ({"algorithm": "ppo"}, "sac.warmup_frames has no effect under algorithm=ppo"),
        ({"agent.recurrent_size": 8}, "no recurrent agent"),
        ({"sac.buffer_size": 10}, "must hold a batch"),
        ({"sac.buffer_size": 1e13}, "GB"),
        ({"sac.return_steps": 17}, "must not exceed rollout_length"),
        ({"sac.target_entropy": 1}, "should be less than"),
        ({"bonus.keys": ["angle"], "bonus": "rnd"}, "this env shows one array"),
        ({"bonus.keys": ["bdy"], "bonus": "rnd", "env": lambda: Random(DICT, VECTOR)}, "body"),
    ],
)
def test_refusals(tmp_path, settings, words):
    with pytest.raises(SettingError, match=words):
        train(tmp_path, **settings)
    assert not contents(tmp_path)


@pytest.mark.parametrize(("keys", "blind"), [("body", True), (["body.joints"], True), (["body.gear", "camera"], False)])
def test_a_bonus_reads_the_chosen_keys_alone(keys, blind):
    env = make_env(lambda: Random(DICT, VECTOR), 2, seed=0)
    bonus, steps = build.bonus(validate({"bonus.name": "rnd+icm", "bonus.keys": keys}), env), env.rollout(4)
    dark = steps.clone()
    dark["next", "observation", "camera"].zero_()
    assert bonus(steps)["next", "intrinsic_reward"].equal(bonus(dark)["next", "intrinsic_reward"]) == blind


def test_samples_hold_the_n_step_return_at_the_current_scale():
    envs, length, steps, gamma = 3, 7, 4, 0.9
    settings = Settings(algorithm="dqn", dqn={"return_steps": steps}, minibatch_size=50, gamma=gamma)
    run = SimpleNamespace(settings=settings, bonus_weight=0.5, balance=SimpleNamespace(reward_scale=3.0))
    replay = Replay(ReplayBuffer(storage=RowStorage(50)), run)
    expected = {}
    for start in range(0, 4 * envs * length, envs * length):  # The buffer wraps in the middle of a rollout.
        number = torch.arange(start, start + envs * length).reshape(envs, length)
        reward, bonus, chance = torch.rand(3, envs, length, 1)
        outcome = {"observation": number, "reward": 100 * reward, "env_reward": reward, "intrinsic_reward": bonus}
        outcome |= {"done": chance < 0.3, "terminated": chance < 0.15}
        replay.add(TensorDict({"observation": number, "next": outcome}, number.shape))
        for env, time in np.ndindex(envs, length):
            total = 0
            for last in range(time, min(time + steps, length)):
                total += gamma ** (last - time) * (3 * reward[env, last] + 0.5 * bonus[env, last])
                if outcome["done"][env, last]:
                    break
            row = total, number[env, last], last - time + 1, outcome["terminated"][env, last]
            expected[int(number[env, time])] = [float(value) for value in row]
    minibatches = list(replay.minibatches(5))
    assert [len(minibatch) for minibatch in minibatches] == [50] * 5
    for row in torch.cat(minibatches).unbind(0):
        keys = ("next", "reward"), ("next", "observation"), "steps_to_next_obs", ("next", "terminated")
        assert [float(row[key]) for key in keys] == pytest.approx(expected[int(row["observation"])])
