import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict

from helpers import close
from torchrl_explore import Balance, SettingError, make_env


def steps(reward, ends=None, terminated=False):
    ends = torch.zeros_like(reward).bool() if ends is None else ends
    following = {"reward": reward, "done": ends, "terminated": ends & terminated, "intrinsic_reward": reward * 0 + 1}
    return TensorDict({"next": {key: value[..., None] for key, value in following.items()}}, reward.shape)


def test_the_scale_equals_a_loop_over_each_episode():
    balance, running, sums, rewards = Balance(0.5, gamma=0.9), [0.0] * 3, [], []
    for reward, ends in zip(torch.randn(3, 3, 7).relu(), torch.rand(3, 3, 7) < 0.2, strict=True):
        for env in range(3):
            for value, end in zip(reward[env].tolist(), ends[env], strict=True):
                sums.append(0.9 * running[env] + value)
                rewards.append(value)
                running[env] = 0 if end else sums[-1]
        after = balance(steps(reward, ends))["next"]
        spread = np.std(rewards) + np.mean(np.array(rewards) != 0) * np.std(sums) / 3
        assert close(after["reward"][..., 0], reward / spread + 0.5 * balance.bonus_share)
        assert not close(after["reward"][..., 0], reward / np.std(sums) + 0.5 * balance.bonus_share)
        assert after["env_reward"][..., 0].equal(reward)


@given(st.floats(1e-6, 1e6))
def test_the_rewards_units_do_not_matter(unit):
    reward = (torch.rand(4, 50) < 0.05) * torch.randn(4, 50)
    assert close(*(Balance()(steps(scale * reward))["next", "reward"] for scale in (unit, 1)))


def test_a_lone_reward_is_worth_thirty():
    reward = torch.zeros(64, 64)
    reward[0, -1] = 0.001
    assert Balance(0)(steps(reward))["next", "reward"].max() == pytest.approx(30)


@pytest.mark.parametrize(("sign", "least", "most"), [(1, 29.9, 30.1), (-1, 2, 4)])
def test_a_goal_keeps_its_worth_however_often_it_is_reached_and_a_crash_does_not(sign, least, most):
    ends = (torch.arange(400) % 10 == 9).expand(4, -1)
    assert least < Balance(0)(steps(7.0 * sign * ends, ends, True))["next", "reward"].abs().max() < most


def share_after(*phases):
    balance = Balance()
    for batch in phases:
        for _ in range(4):
            balance(batch.clone())
    return balance.bonus_share


def test_the_bonus_yields_to_a_reward_that_is_found_and_returns_when_it_falls_silent():
    flat, ends = torch.ones(25, 4000), (torch.arange(4000) % 40 == 39).expand(25, -1)
    found = [steps(1.0 * ends), steps(-flat, ends, True), steps(flat, ends, True), steps(flat.cumsum(1))]
    assert max(map(share_after, found)) < 0.05
    assert {share_after(steps(level * flat, ends)) for level in (-1, 0, 1)} == {1}
    assert share_after(found[0], steps(0 * flat), steps(0 * flat)) > 0.99


def test_the_bonus_does_not_yield_to_crashes_that_end_the_episode():
    ends = (torch.arange(4000) % 40 == 39).expand(25, -1)
    assert share_after(steps(-1.0 * ends, ends, True)) == 1
    assert share_after(steps(-1.0 * ends, ends)) < 0.05


def test_the_size_of_the_batches_hardly_matters():
    batch, whole, pieces = steps(1.0 * (torch.rand(2, 600) < 0.01)), Balance(), Balance()
    whole(batch.clone())
    for piece in batch.split(3, 1):
        pieces(piece.clone())
    assert pieces.reward_scale == pytest.approx(whole.reward_scale)
    assert float(pieces.guidance) == pytest.approx(float(whole.guidance), rel=0.05)


def test_it_is_refused_inside_an_env():
    with pytest.raises(SettingError, match="postproc"):
        make_env("CartPole-v1").append_transform(Balance()).reset()
