"""The default bonus's term for one shared world, against a loop over sets."""

import collections
import functools
import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import REWARD, close, walk
from torchrl_explore import NoisyTV, RepeatableNovelty, SettingError, make_env
from torchrl_explore.bonuses.repeatable_novelty.frontier import Frontier
from torchrl_explore.integrations.rollout import Step, steps_for
from torchrl_explore.testing import contract


def slow_worth(pairs, counts, episodes, starts, codes, first, trusted, rewarded):
    """Also returns what these steps add to `counts`."""
    worth, gained = torch.zeros(first.shape), collections.Counter()

    def shown(parts, rewards):
        parts = [*parts.tolist(), rewards]
        return {(index, parts[own], parts[partner]) for index, (own, partner) in enumerate(pairs.T.tolist())}

    for env, time in np.ndindex(first.shape):
        if first[env, time]:
            rewards, seen = 0, shown(starts[env, time], 0)
            gained.update(seen)
        rewards += int(rewarded[env, time])
        new = shown(codes[env, time], rewards) - seen
        prices = sorted((math.sqrt((episodes + 1) / (counts[pair] + 1)) - 1 for pair in new), reverse=True)
        worth[env, time] = max(0, prices[2]) if len(prices) > 2 else 0
        if trusted[env, time]:
            seen |= new
            gained.update(new)
    return worth, gained


@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.booleans())
def test_it_equals_a_loop_over_sets(sizes, milestones):
    frontier, counts, episodes = Frontier(6, milestones), collections.Counter(), 0
    for _ in range(3):
        starts, codes = torch.randint(3, (2, 4, sum(sizes), 6)).float()
        first, trusted, rewarded = torch.rand(3, 4, sum(sizes)) < torch.tensor([0.2, 0.7, 0.3])[:, None, None]
        first[:, 0] = True
        steps = starts, codes, first, trusted, rewarded
        pieces = zip(*(value.split(sizes, 1) for value in steps), strict=True)
        found = torch.cat([frontier(at.transpose(0, 1)[new.T], to, new, *rest) for at, to, new, *rest in pieces], 1)
        expected, gained = slow_worth(frontier.pairs, counts, episodes, *steps)
        assert close(found, expected)
        frontier.observe()
        counts, episodes = counts + gained, episodes + int(first.sum())


class Hall(gym.Env):
    """A square that walks along a hall, and is paid once, at its sixth place."""

    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Box(0, 255, (48, 48, 1), np.uint8)

    def reset(self, seed=None, options=None):
        self.at, self.paid = 0, False
        return self.picture(), {}

    def picture(self):
        image = np.zeros((48, 48, 1), np.uint8)
        image[16:32, 4 * self.at : 4 * self.at + 4] = 255
        return image

    def step(self, action):
        self.at = int(np.clip(self.at + (1 if action else -1), 0, 11))
        reward, self.paid = float(self.at == 5 and not self.paid), self.paid or self.at == 5
        return self.picture(), reward, False, False, {}


def test_places_that_few_episodes_reach_pay_most():
    env = make_env(Hall)
    bonus = RepeatableNovelty.from_env(env, frontier=True, seed=0)
    for _ in range(24):
        bonus.update(bonus(walk(env, [1, 1, 1])))
    paid = bonus(walk(env, [1, 1, 1, 1, 1, 0]))["bonus", "frontier"][0]
    assert close(paid, torch.tensor([0.0, 0, 0, 4, 4, 0]))


@pytest.mark.parametrize("milestones", [True, False])
def test_only_with_milestones_does_the_way_back_from_a_reward_pay(milestones):
    env = make_env(Hall)

    def make():
        bonus = RepeatableNovelty.from_env(env, frontier=True, milestones=milestones, seed=0)
        bonus.update(bonus(walk(env, [0, 0])))
        bonus.forget()
        return bonus

    batch = make()(walk(env, [1] * 5 + [0] * 3))
    assert (batch["bonus", "frontier"][0, 5:] > 0).tolist() == [milestones] * 3

    inside = walk(make_env(Hall).append_transform(make()), [1] * 5 + [0] * 3)
    assert close(inside[REWARD], batch[REWARD])
    before, after = ({"observation": each["observation"].numpy()} for each in (batch, batch["next"]))
    first, reward = np.arange(8)[None] == 0, batch["next", "reward"][..., 0].numpy()
    steps, outside = Step(before, after, batch["action"].numpy(), first, reward, None, None, None), make()
    with torch.no_grad():
        assert close(outside.score_steps(steps_for(outside, steps)), batch[REWARD][..., 0])


@pytest.mark.parametrize(("power", "least", "most"), [(2, 0, 0.02), (0, 0.3, 20)])
def test_the_gate_keeps_a_tv_from_paying(power, least, most):
    env = make_env(Hall, 8).append_transform(NoisyTV("static", seed=0))
    bonus = RepeatableNovelty.from_env(env, frontier=True, gate_power=power, aversion=0, seed=0)
    for _ in range(6):
        bonus.update(batch := bonus(env.rollout(24)))
    assert least <= batch[REWARD][batch["action"] == 2].mean() <= most


def test_it_keeps_the_contract():
    contract.check_bonus(functools.partial(RepeatableNovelty.from_env, frontier=True, milestones=True))


def test_vectors_are_refused():
    with pytest.raises(SettingError, match="has a vector"):
        RepeatableNovelty.from_env(make_env("CartPole-v1"), frontier=True)
