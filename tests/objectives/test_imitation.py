import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict

from helpers import agent_and_batch, fails, metrics, train, weights
from torchrl_explore import SelfImitation, load_policy
from torchrl_explore.checkpoints import load_checkpoint
from torchrl_explore.objectives.rewards import Rewards

GAMMA = 0.9
SMALL = ["env=MiniGrid-Empty-5x5-v0", "num_envs=8", "minibatch_size=64", "eval.episodes=2", "progress=false"]


def observe(imitation, batch, reward, done):
    imitation.observe(batch, Rewards(reward, torch.zeros_like(reward), done, done))


def slow_returns(reward, done, estimate, length, horizon, stop_at_ends=True):
    """By step number, the return of each step that is remembered, as known in the batch where its reward came."""
    found = {}
    for env, time in torch.ones_like(done[..., 0]).nonzero().tolist():
        total, last = 0.0, None
        for later in range(time, reward.shape[1]):
            if last is None and reward[env, later] > 0 and later - time < horizon:
                last = later // length * length + length - 1
            total += GAMMA ** (later - time) * float((estimate if later == last else reward)[env, later])
            if later == last or (stop_at_ends and done[env, later]):
                break
        if last is not None:
            found[env * reward.shape[1] + time] = total
    return found


def remembered(length, horizon, seed):
    """Steps are told apart by their action, which here is their number."""
    agent, _ = agent_and_batch()
    torch.manual_seed(seed)
    shape = (3, 6 * length, 1)
    reward, done = torch.randn(shape) * (torch.rand(shape) < 0.3), torch.rand(shape) < 0.2
    steps = TensorDict(
        {"action": torch.arange(18 * length).view(3, -1), "value_target": torch.randn(*shape[:2], 2)}, shape[:2]
    )
    imitation = SelfImitation(agent, gamma=GAMMA, horizon=horizon)
    for part in zip(*(value.split(length, 1) for value in (steps, reward.clone(), done)), strict=True):
        observe(imitation, *part)
    rows = imitation.state_dict()["rows"]
    pairs = list(zip(rows["action"].tolist(), rows["return"][:, 0].tolist(), strict=True)) if rows else []
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs), (reward, done, steps["value_target"][..., :1], length, horizon)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 5), st.integers(1, 9), st.integers(0, 99))
def test_it_remembers_each_step_before_a_reward_once_with_its_return(length, horizon, seed):
    actual, facts = remembered(length, horizon, seed)
    assert actual == pytest.approx(slow_returns(*facts), abs=1e-4)


def test_a_return_that_ran_through_episode_ends_would_differ():
    actual, facts = remembered(4, 6, 0)
    assert actual != pytest.approx(slow_returns(*facts, stop_at_ends=False), abs=1e-4)


@pytest.mark.parametrize(("action", "recurrent_size"), [("index", 0), ("one_hot", 0), ("continuous", 0), ("index", 4)])
def test_the_loss_is_the_log_probability_weighted_by_the_gain(action, recurrent_size):
    agent, batch = agent_and_batch(action, recurrent_size)
    imitation, reward = SelfImitation(agent, weight=0.5, horizon=1), torch.zeros(3, 16, 1)
    observe(imitation, batch, reward, reward == 0)
    assert imitation.loss() == {}

    reward[1, 5] = 7
    observe(imitation, batch, reward, reward >= 0)
    step, loss = batch[1, 5], imitation.loss()["loss_imitation"]
    torch.testing.assert_close(loss, -0.5 * step["action_log_prob"] * (7 - step["state_value"][0]))
    loss.backward()
    assert agent.policy_head.weight.grad.any() and agent.value_head.weight.grad is None

    agent.value_head.bias.data += 8
    assert imitation.loss()["loss_imitation"] == 0


def test_a_full_memory_keeps_the_newest_steps():
    agent, batch = agent_and_batch()
    imitation, ones = SelfImitation(agent, capacity=5), torch.ones(3, 16, 1)
    batch["value_target"].fill_(2)
    for worth in (1, 2):
        observe(imitation, batch, worth * ones, ones > 0)
    assert imitation.state_dict()["rows"]["return"].tolist() == [[2]] * 5


def test_a_run_learns_from_it_and_keeps_its_memory_when_it_resumes(tmp_path):
    for name, weight in (("on", 0.01), ("off", 0)):
        train(tmp_path / name, *SMALL, f"imitation.weight={weight}", "frames=1024")
    assert "loss_imitation" in metrics(tmp_path / "on")[-1] and "loss_imitation" not in metrics(tmp_path / "off")[-1]
    assert not weights(load_policy(tmp_path / "on")).equal(weights(load_policy(tmp_path / "off")))
    before = load_checkpoint(tmp_path / "on")["parts"]["imitation"]
    train(tmp_path / "on", *SMALL, "imitation.weight=0.01", "frames=1152")
    after = load_checkpoint(tmp_path / "on")["parts"]["imitation"]["rows"]["return"]
    assert before["count"] and after[: before["count"]].equal(before["rows"]["return"])


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (["imitation.weight=0.1", "algorithm=dqn"], "no effect under algorithm=dqn"),
        (["imitation.weight=0", "imitation.horizon=8"], "without imitation.weight"),
        (["imitation.weight=0.1", "imitation.capacity=1e13"], "imitation.capacity"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, capsys, given, words):
    fails(capsys, 2, words, train, tmp_path, *SMALL, *given)
