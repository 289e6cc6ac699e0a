"""The quick losses and storage against TorchRL's own."""

from unittest import mock

import pytest
import torch
from tensordict import TensorDict
from torch import distributions
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.objectives import ClipPPOLoss, DQNLoss, SoftUpdate

from helpers import agent_and_batch
from torchrl_explore import Encoder, Spaces
from torchrl_explore.agents.distributions import Choice, Gaussian
from torchrl_explore.agents.q_network import q_policy
from torchrl_explore.objectives.dqn import DoubleDQNLoss
from torchrl_explore.objectives.minibatches import RowStorage
from torchrl_explore.objectives.ppo import PLAIN_OPTIONS, AnalyticEntropyPPOLoss
from torchrl_explore.testing.ring import ring_env


def shaken(module):
    with torch.no_grad():
        for weight in module.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    return module


def report_and_gradients(loss, batch, network):
    report = loss(batch.clone())
    total = sum(value for name, value in report.items() if name.startswith("loss"))
    return report.to_dict(), torch.autograd.grad(total, list(network.parameters()))


def moved_agent_and_batch(action="index", recurrent_size=0):
    agent, batch = agent_and_batch(action, recurrent_size)
    return shaken(agent), batch


@pytest.mark.parametrize(
    ("action", "recurrent_size", "options"),
    [
        ("index", 0, {"normalize_advantage": True}),
        ("one_hot", 0, {"clip_epsilon": 0.1, "entropy_coeff": 0.0}),
        ("continuous", 4, {"normalize_advantage": True, "critic_coeff": 0.3}),
    ],
)
def test_the_short_ppo_loss_equals_torchrls(action, recurrent_size, options):
    agent, batch = moved_agent_and_batch(action, recurrent_size)
    batch = batch if recurrent_size else batch.reshape(-1, 1)
    ours, theirs = (
        cls(agent, agent.critic, **PLAIN_OPTIONS, **options) for cls in (AnalyticEntropyPPOLoss, ClipPPOLoss)
    )
    expected = report_and_gradients(theirs, batch, agent)
    assert 0 < expected[0]["clip_fraction"] < 1
    with mock.patch.object(ClipPPOLoss, "forward", side_effect=AssertionError("the long way")):
        torch.testing.assert_close(report_and_gradients(ours, batch, agent), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("way", [PLAIN_OPTIONS, {"functional": False}])
def test_only_a_mean_beyond_the_bounds_is_charged(way):
    agent, batch = agent_and_batch("continuous")
    loss = AnalyticEntropyPPOLoss(agent, agent.critic, bounds_coeff=0.5, **way)
    assert loss(batch)["loss_bounds"] == 0
    with torch.no_grad():
        agent.policy_head.weight.zero_()
        agent.policy_head.bias.zero_()[0] = -5  # In half ranges: the bound, one deviation, and three more.
    charge = loss(batch)["loss_bounds"]
    assert charge.item() == pytest.approx(0.5 * 3**2)
    assert torch.autograd.grad(charge, agent.policy_head.bias)[0][0].item() == pytest.approx(-3)


@pytest.mark.parametrize("change", ["clip_value", "reduction", "key", "mask"])
def test_what_the_short_way_lacks_is_not_ignored(change):
    agent, batch = moved_agent_and_batch()
    plain = AnalyticEntropyPPOLoss(agent, agent.critic, **PLAIN_OPTIONS)(batch)["loss_critic"]
    options = PLAIN_OPTIONS | ({"clip_value": 0.01} if change == "clip_value" else {})
    batch["other_target"] = batch["value_target"] + 1
    if change == "mask":
        batch["collector", "mask"] = torch.rand(batch.shape) < 0.5
    results = []
    for cls in (AnalyticEntropyPPOLoss, ClipPPOLoss):
        loss = cls(agent, agent.critic, **options)
        if change == "reduction":
            loss.reduction = "sum"
        if change == "key":
            loss.set_keys(value_target="other_target")
        results.append(loss(batch)["loss_critic"])
    assert results[0] == results[1] and not torch.isclose(results[0], plain)


def test_the_short_dqn_loss_equals_torchrls():
    env = ring_env("grid", "index")
    spaces = Spaces.from_env(env)
    q_values = q_policy(spaces, Encoder(spaces, 8))[:-1]
    batch = env.rollout(40, break_when_any_done=False).reshape(-1)
    batch["next", "reward"] = 2 * torch.randn(120, 1)
    options = {"action_space": "categorical", "loss_function": "smooth_l1"}
    losses = [DoubleDQNLoss(q_values), *(DQNLoss(q_values, double_dqn=double, **options) for double in (True, False))]
    for loss in losses:
        loss.make_value_estimator(gamma=0.9)
        SoftUpdate(loss, eps=0.9)
    shaken(q_values)
    ours, double, single = (report_and_gradients(loss, batch, q_values) for loss in losses)
    torch.testing.assert_close(ours, double)
    assert not torch.isclose(ours[0]["loss"], single[0]["loss"])


def test_the_distributions_equal_torchs():
    logits, std = torch.randn(5, 3, 4), torch.rand(5, 3, 4) + 0.1
    logits[0, 0, 0] = -1e9
    pairs = [
        (Choice(logits), distributions.Categorical(logits=logits)),
        (Gaussian(logits[1:], std[1:]), distributions.Normal(logits[1:], std[1:])),
    ]
    for ours, theirs in pairs:
        for action in (theirs.sample(), ours.sample((2,))):
            torch.testing.assert_close(ours.log_prob(action), theirs.log_prob(action))
        torch.testing.assert_close((ours.entropy(), ours.mode), (theirs.entropy(), theirs.mode))
        assert distributions.kl_divergence(ours, theirs).abs().max() < 1e-6
        assert ours.expand((2, *ours.batch_shape)).sample().shape == (2, *ours.batch_shape)


def test_row_storage_holds_what_torchrls_does_as_it_wraps_around():
    ours, theirs = (ReplayBuffer(storage=cls(10)) for cls in (RowStorage, LazyTensorStorage))
    for count in (4, 1, 7, 10, 3):
        rows = TensorDict({"a": torch.rand(count, 2), "next": {"b": torch.rand(count)}}, [count])
        assert ours.extend(rows).equal(theirs.extend(rows))
        indices = torch.randperm(len(theirs))
        assert len(ours) == len(theirs) and (ours.storage.get(indices) == theirs.storage.get(indices)).all()
