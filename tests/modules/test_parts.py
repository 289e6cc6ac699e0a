"""The fast paths of encoders, memory, moments and the agent, against the obvious way."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchrl.envs import ExplorationType, set_exploration_type

from torchrl_explore import Agent, Encoder, PixelNoise, Spaces, make_env
from torchrl_explore.bonuses.registry import BONUSES
from torchrl_explore.contract import ring_env, ring_rollout
from torchrl_explore.modules.grid_convolution import GridConvolution
from torchrl_explore.modules.memory import EpisodicMemory, squared_distances
from torchrl_explore.modules.moments import RunningMoments


@pytest.mark.parametrize("architecture", ["fast", "tecle_policy"])
def test_sparse_and_deduplicated_encoding_equal_the_dense_one(architecture):
    env = make_env("MiniGrid-KeyCorridorS3R3-v0", 8, seed=0)
    encoder, views = Encoder(Spaces.from_env(env), 8, architecture=architecture), env.rollout(20)["observation"]
    views[0, 0] = 0
    assert encoder.sparse or encoder.repeats
    weights, mix = list(encoder.parameters()), torch.randn(8, 20, 8)
    fast = encoder(views)
    encoder.repeats = False
    dense = encoder(views.float())
    torch.testing.assert_close(fast, dense)
    for ours, theirs in zip(*(torch.autograd.grad((out * mix).sum(), weights) for out in (fast, dense)), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@given(st.integers(3, 9), st.integers(3, 9), st.integers(1, 3), st.integers(1, 2), st.integers(0, 1))
def test_a_grid_convolution_equals_torchs_own(height, width, kernel, stride, padding):
    layer, maps = GridConvolution(3, 4, kernel, stride, padding), torch.randn(5, 3, height, width, requires_grad=True)
    outputs = layer(maps), torch.conv2d(maps, layer.weight, layer.bias, stride, padding)
    torch.testing.assert_close(*outputs)
    gradients = (torch.autograd.grad(output.square().sum(), [maps, *layer.parameters()]) for output in outputs)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_memory_answers_each_env_however_they_are_grouped(monkeypatch):
    values, first = torch.rand(9, 70, 1), torch.rand(9, 70) < 0.05

    def totals():
        return EpisodicMemory()(values, values, first, lambda past, x: (past.visible * past.entries.mT * x).sum(-1))

    together = totals()
    monkeypatch.setattr("torchrl_explore.modules.memory.CHUNK_PAIRS", 2500)
    torch.testing.assert_close(totals(), together)


def test_a_grid_under_gaussian_noise_is_still_read_as_symbols_with_its_noise():
    env = make_env("MiniGrid-Empty-5x5-v0").append_transform(PixelNoise("gaussian"))
    (inputs,), view = Encoder(Spaces.from_env(env), 8).inputs, env.reset()["observation"]
    assert inputs.shape == (7, 7, 17)
    assert 0 < (inputs(view) - inputs(view.round())).abs().max() <= 0.6


@given(st.integers(1, 50), st.lists(st.integers(1, 45), min_size=1, max_size=4), st.floats(0, 0.3))
def test_memory_sees_the_latest_steps_of_the_episode_however_time_is_cut(capacity, sizes, ending):
    values, first = torch.rand(3, sum(sizes), 1), torch.rand(3, sum(sizes)) < ending
    memory = EpisodicMemory(capacity)
    pieces = zip(values.split(sizes, 1), first.split(sizes, 1), strict=True)
    totals = torch.cat(
        [memory(x, x, starts, lambda past, _: (past.visible * past.entries.mT).sum(-1)) for x, starts in pieces], 1
    )
    for env in range(3):
        episode = []
        for time in range(sum(sizes)):
            episode = [*([] if first[env, time] else episode), values[env, time].item()]
            assert totals[env, time].item() == pytest.approx(sum(episode[-capacity:]), abs=1e-4)


@pytest.mark.parametrize("name", [name for name, cls in BONUSES.items() if cls.has_memory or name == "re3"])
def test_memory_stays_flat_through_an_episode_ten_times_longer(name):
    env, cls = make_env("maze", 2, seed=0, max_steps=10_000), BONUSES[name]
    bonus = cls.from_env(env, **({"capacity": 32} if "capacity" in cls.options() else {}))
    sizes = []
    for piece in env.rollout(480).split(40, 1):
        bonus.observe(bonus(piece.clone()))
        sizes.append(sum(value.untyped_storage().nbytes() for value in bonus.state_dict().values()))
    assert sizes[2] == sizes[-1]


def test_distances_are_exact_far_from_the_origin():
    points = 300 + torch.rand(1, 6, 8)
    distances = squared_distances(points, points)[0]
    assert distances.diagonal().tolist() == [0] * 6
    torch.testing.assert_close(distances, (points[0, :, None] - points[0]).square().sum(-1), atol=1e-3, rtol=0)


def test_moments_equal_those_of_all_data_and_count_past_float32():
    moments, data = RunningMoments((2,)), torch.randn(30, 2) * 3 + 5
    for piece in data.split([1, 20, 9]):
        moments.update(piece)
    torch.testing.assert_close(moments.mean.float(), data.mean(0))
    torch.testing.assert_close(moments.variance.float(), data.var(0, correction=0))
    moments.weight.fill_(2**30)
    moments.update(data[:1])
    assert moments.weight == 2**30 + 1


def make_agent(env, **options):
    spaces = Spaces.from_env(env)
    agent = Agent(spaces, Encoder(spaces, 16), **options)
    torch.nn.init.normal_(agent.policy_head.weight)
    return agent


@pytest.mark.parametrize("action", ["index", "one_hot", "continuous"])
@pytest.mark.parametrize("recurrent_size", [0, 8])
def test_training_on_windows_equals_acting_step_by_step(action, recurrent_size):
    env = ring_env("vector", action)
    agent = make_agent(env, recurrent_size=recurrent_size)
    with torch.no_grad():
        batch = env.rollout(24, agent, break_when_any_done=False)
        rows = batch.reshape(-1, 8).clone()
        assert rows["is_init"][:, 1:].any()
        torch.testing.assert_close(agent.get_dist(rows).log_prob(rows["action"]), rows["action_log_prob"])
        torch.testing.assert_close(agent.critic(rows.clone())["state_value"], rows["state_value"])
        running = ~batch["next", "done"][:, :-1, 0]
        torch.testing.assert_close(agent.next_value(batch[:, :-1][running]), batch["state_value"][:, 1:][running])
        if recurrent_size:
            assert torch.equal(batch["previous_state"].any(-1), ~batch["is_init"][..., 0])


def test_actions_are_sampled_from_the_policy_unless_greedy():
    env = ring_env("vector", num_envs=1)
    agent, same = make_agent(env), ring_rollout(env, 1).reshape(-1).expand(20_000).clone()
    probabilities = agent(same)["logits"][0].softmax(-1).detach()
    torch.testing.assert_close(same["action"].bincount(minlength=3) / 20_000, probabilities, atol=0.015, rtol=0)
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        assert (agent(same)["action"] == probabilities.argmax()).all()


def test_popart_rescales_targets_and_preserves_values():
    env = ring_env("vector")
    agent, batch = make_agent(env, value_momentum=0.9), ring_rollout(env)
    before = agent(batch)["state_value"].detach()
    agent.rescale_targets(batch.set("value_target", 50 + 10 * torch.randn(3, 24, 2)))
    torch.testing.assert_close(agent(batch)["state_value"], before, atol=1e-4, rtol=0)
    torch.testing.assert_close(batch["value_target"].std((0, 1), correction=0), torch.ones(2))


def test_a_frame_stack_is_converted_exactly_and_in_chunks():
    spaces, frames = Spaces.from_env(ring_env("image")), torch.randint(256, (70, 4, 40, 40), dtype=torch.uint8)
    encoder = Encoder(spaces, 8)
    torch.testing.assert_close(encoder.inputs[0](frames), frames.permute(0, 2, 3, 1) / 255)
    torch.testing.assert_close(encoder(frames), torch.cat([encoder(frame[None]) for frame in frames]))
