import gymnasium as gym
import numpy as np
import pytest
import torch
from observed import image, still_env

from helpers import REWARD, close, trained
from torchrl_explore import Agent, BYOLExplore, BYOLHindsight, Encoder, Spaces, make_env
from torchrl_explore.encoders.inputs import measure_inputs
from torchrl_explore.testing.ring import ring_env, ring_rollout


@pytest.mark.parametrize(("half_life", "rate"), [(0, 0.1), (1, 0.025)])
def test_target_moves_at_the_set_rate(half_life, rate):
    bonus, _ = trained(BYOLExplore, target_momentum=0.9, target_half_life=half_life)
    online, before = list(bonus.belief.encoder.parameters()), [weight.clone() for weight in bonus.target.parameters()]
    bonus.after_step()
    for target, old, new in zip(bonus.target.parameters(), before, online, strict=True):
        assert not torch.equal(target, old)
        torch.testing.assert_close(target, (1 - rate) * old + rate * new)


@pytest.mark.parametrize("layout", ["whole", "windows", "shuffled"])
def test_the_loss_has_every_term_of_the_bonus_however_the_batch_is_cut(layout):
    bonus, batch = trained(BYOLExplore, steps=40, loss_weight=1)
    bonus(batch[:, :16].clone())
    scored = bonus(batch[:, 16:].clone())
    terms = (scored["bonus", "age"] + 1).clamp_max(8).sum()
    rows = {"whole": scored, "windows": scored.reshape(-1, 4), "shuffled": scored.reshape(-1)[torch.randperm(72)]}[
        layout
    ]
    assert close(bonus.loss(rows)["loss_prediction"].detach(), scored[REWARD].sum() / terms)


def test_hindsight_logs_the_two_terms_of_its_bonus():
    bonus, batch = trained(BYOLHindsight)
    bonus(batch)
    assert batch["bonus", "invariance"].abs().sum() > 0
    assert close(batch["bonus", "reconstruction"] + batch["bonus", "invariance"], batch[REWARD].squeeze(-1))


def test_shared_weights_are_left_to_the_agents_optimiser():
    env = ring_env()
    spaces = Spaces.from_env(env)
    agent = Agent(spaces, Encoder(spaces, 16), recurrent_size=16)
    bonus = BYOLExplore.from_env(env, belief=agent.belief).share_with(agent)
    shared, own = agent.belief.cell.weight_ih.clone(), bonus.open_loop.weight_ih.clone()
    batch = bonus(ring_rollout(env))
    bonus.update(batch)
    assert torch.equal(agent.belief.cell.weight_ih, shared)
    assert agent.belief.cell.weight_ih.grad is None
    assert not torch.equal(bonus.open_loop.weight_ih, own)
    bonus.loss(batch)["loss_prediction"].backward()
    assert agent.belief.cell.weight_ih.grad.any()


class Sprite(gym.Env):
    """A small square that walks along a large, still picture."""

    observation_space, action_space = image(32, 32, 3), gym.spaces.Discrete(2)
    background = np.random.default_rng(0).integers(64, 192, (32, 32, 3), np.uint8)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.column = self.np_random.integers(10)
        return self.step(0)[0], {}

    def step(self, action):
        self.column = (self.column + 2 * int(action) - 1) % 10
        view = self.background.copy()
        view[15:18, 3 * self.column : 3 * self.column + 3] = 255
        return view, 0.0, False, False, {}


@pytest.mark.parametrize("cls", [BYOLExplore, BYOLHindsight])
def test_a_still_background_does_not_collapse_the_targets(cls):
    def spread(**options):
        torch.manual_seed(0)
        env = make_env(Sprite, 8, seed=0)
        bonus, batch = cls.from_env(env, seed=0, minibatch_size=32, **options), env.rollout(16)
        return [bonus.update(bonus(batch.clone()))["target_spread"] for _ in range(10)][-1]

    assert spread() > 0.02
    assert spread(standardize_images=False) < 0.002


def test_the_target_reads_images_in_the_units_of_the_agent_that_shares_its_belief():
    env = still_env(image(32, 32, 3))
    spaces, batch = Spaces.from_env(env), env.rollout(2)
    agent = Agent(spaces, Encoder(spaces, 16, center_images=True), recurrent_size=16)
    bonus = BYOLExplore.from_env(env, belief=agent.belief).share_with(agent)
    measure_inputs(agent, batch)
    features = agent.belief.encoder(batch["observation"]).detach()
    assert not close(bonus.target(batch["observation"]), features)
    bonus.observe(bonus(batch))
    assert close(bonus.target(batch["observation"]), features)
