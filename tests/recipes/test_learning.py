"""Each algorithm learns a tiny task, and fails at it without the one thing that the task needs."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from helpers import train

SEED = 0
COMMON = (
    "bonus=none progress=false device=cpu threads=1 eval.episodes=100 eval.greedy=true num_envs=32 gamma=0.9 "
    "extrinsic_weight=1 max_grad_norm=1 agent.hidden=[32]"
)
ON_POLICY = "rollout_length=8 epochs=4 minibatch_size=128 lr=0.01 gae_lambda=0.9 critic_coeff=0.5 bonus.discount=0"
PPO = f"{ON_POLICY} algorithm=ppo entropy_coeff=0.01 ppo.clip=0.2 ppo.normalize_advantage=true"
VMPO = f"{ON_POLICY} algorithm=vmpo entropy_coeff=0 vmpo.epsilon_alpha=0.05"
DQN = (
    "algorithm=dqn rollout_length=4 minibatch_size=128 lr=0.01 dqn.warmup_frames=256 dqn.updates_per_batch=6 "
    "dqn.target_momentum=0.8 dqn.epsilon_start=1 dqn.epsilon_end=0.2 dqn.epsilon_frames=2000"
)


def one_hot(size, index):
    return np.eye(size, dtype=np.float32)[index]


class Quiz(gym.Env):
    """Asks three questions, each one of three, and pays 1 at the end if all answers were right. Chance gives 1/27."""

    action_space, observation_space = spaces.Discrete(3), spaces.Box(0, 1, (12,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.asked = 0
        return self.ask(), {}

    def ask(self):
        self.answer = self.np_random.integers(3)
        return one_hot(12, 3 * self.asked + self.answer)

    def step(self, action):
        right = action == self.answer
        self.asked += 1
        return self.ask(), float(right and self.asked == 3), not right or self.asked == 3, False, {}


class Recall(gym.Env):
    """Shows one of two signs at the start only, and pays 1 if the third action is that sign. Chance gives 1/2."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(0, 1, (6,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.sign = 0, self.np_random.integers(2)
        return one_hot(6, self.sign), {}

    def step(self, action):
        self.time += 1
        return one_hot(6, 2 + self.time), float(self.time == 3 and action == self.sign), self.time == 3, False, {}


class Aim(gym.Env):
    """Shows a target between 0 and 4, and pays 1 less the distance of one shot from it. A blind shot averages 0."""

    action_space, observation_space = spaces.Box(0, 4, (1,)), spaces.Box(0, 4, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(0, 4, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        return self.target, 1 - abs(action - self.target).item(), True, False, {}


class Lock(gym.Env):
    """Pays 1 for the twelve digits of a code in a row, and a wrong digit starts it again. Chance gives under 1e-6."""

    CODE = (2, 0, 3, 3, 1, 0, 2, 1, 1, 3, 0, 2)
    action_space, observation_space = spaces.Discrete(4), spaces.Box(0, 1, (13,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.entered = 0
        return one_hot(13, 0), {}

    def step(self, action):
        self.entered = self.entered + 1 if action == self.CODE[self.entered] else 0
        opened = self.entered == len(self.CODE)
        return one_hot(13, self.entered), float(opened), opened, False, {}


for task in (Quiz, Recall, Aim, Lock):
    gym.register(f"Tiny{task.__name__}-v0", task, max_episode_steps=16)


def score(out, settings):
    return train(out, *f"{COMMON} seed={SEED} {settings}".split())["eval_return"]


@pytest.mark.parametrize("algorithm", [PPO, VMPO, DQN], ids=["ppo", "vmpo", "dqn"])
def test_a_late_reward_reaches_the_first_action_through_the_discount(tmp_path, algorithm):
    quiz = f"env=TinyQuiz-v0 frames=6000 {algorithm}"
    assert score(tmp_path / "far", quiz) > 0.95
    assert score(tmp_path / "blind", f"{quiz} gamma=0") < 0.8  # Above 2/3 takes six lucky guesses.


def test_only_a_recurrent_agent_remembers(tmp_path):
    recall = f"env=TinyRecall-v0 frames=6000 {PPO} rollout_length=7 lr=0.003"
    assert score(tmp_path / "recurrent", f"{recall} agent.recurrent_size=32 agent.sequence_length=4") > 0.95
    assert score(tmp_path / "plain", recall) < 0.7


@pytest.mark.parametrize("algorithm", [PPO, VMPO], ids=["ppo", "vmpo"])
def test_continuous_control_follows_the_reward(tmp_path, algorithm):
    aim = f"env=TinyAim-v0 frames=4000 {algorithm}"
    assert score(tmp_path / "paid", aim) > 0.75
    assert score(tmp_path / "unpaid", f"{aim} extrinsic_weight=0") < 0.5


def test_a_bonus_opens_a_lock_that_chance_does_not(tmp_path):
    lock = f"env=TinyLock-v0 frames=12000 {PPO} bonus=episodic_count bonus.normalize=standardize bonus.discount=0.9"
    assert score(tmp_path / "curious", f"{lock} bonus.weight=0.1") > 0.95
    assert score(tmp_path / "plain", f"{lock} bonus.weight=0") < 0.05
