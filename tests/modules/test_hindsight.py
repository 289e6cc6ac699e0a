"""The central claim of Curiosity in Hindsight, on a one-step world whose noise is known."""

import functools
import math

import pytest
import torch
from torch.nn.functional import normalize, one_hot

from torchrl_explore import Hindsight
from torchrl_explore.encoders.network import MLP
from torchrl_explore.modules.dynamics import Predictor
from torchrl_explore.modules.hindsight import invariance

KNOWN, HELD_OUT, ACTIONS, NOISY_ACTION, SIZE, BITS = 32, 8, 4, 3, 16, 4
WORLD = torch.Generator().manual_seed(0)
LOOKS = torch.randn(KNOWN + HELD_OUT, SIZE, generator=WORLD)
OUTCOMES = torch.randn(KNOWN + HELD_OUT, ACTIONS, SIZE, generator=WORLD)


def transitions(count, states=(0, KNOWN), actions=(0, ACTIONS)):
    """One action adds random bits to its outcome."""
    state, action = torch.randint(*states, (count,)), torch.randint(*actions, (count,))
    bits = (torch.randint(2, (count, BITS)) * 2 - 1) * (action == NOISY_ACTION)[:, None]
    outcome = normalize(torch.cat([OUTCOMES[state, action], 2 * bits], -1), dim=-1)
    return torch.cat([LOOKS[state], 2 * one_hot(action, ACTIONS)], -1), outcome


class Silent(torch.nn.Module):
    def forward(self, context, outcome, noise):
        return noise


@functools.cache
def errors(variant):
    torch.manual_seed(0)
    if variant == "prediction":
        model = Predictor(MLP([SIZE + ACTIONS, 128, 128, SIZE + BITS]), normalize=True)
    else:
        model = Hindsight.from_sizes(SIZE + ACTIONS, SIZE + BITS, layers=2, hindsight_size=4, lam=1.0, normalize=True)
    if variant == "no generator":
        model.generator = Silent()
    optimizer = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1500)
    for _ in range(1500):
        terms = model.losses(*transitions(128))
        optimizer.zero_grad()
        sum(term.mean() for name, term in terms.items() if (variant, name) != ("no critic", "invariance")).backward()
        optimizer.step()
        schedule.step()

    def error(**kind):
        terms = model.score(*transitions(2000, **kind))
        return float(terms.get("prediction", terms.get("reconstruction")).mean().detach())

    quiet = (0, NOISY_ACTION)
    unseen = error(states=(KNOWN, KNOWN + HELD_OUT), actions=quiet)
    return {"known": error(actions=quiet), "noisy": error(actions=(NOISY_ACTION, ACTIONS)), "unseen": unseen}


def test_hindsight_explains_noise_away_and_keeps_novelty():
    plain, hindsight = errors("prediction"), errors("hindsight")
    assert plain["known"] < 0.05 * plain["noisy"]
    assert hindsight["noisy"] < 0.1 * plain["noisy"]
    assert hindsight["unseen"] > 0.7 * plain["unseen"]


def test_without_the_generator_noise_stays_an_error():
    assert errors("no generator")["noisy"] > 0.9 * errors("prediction")["noisy"]


def test_without_the_critic_novelty_leaks_away():
    assert errors("no critic")["unseen"] < 0.85 * errors("hindsight")["unseen"]


@pytest.mark.parametrize("critic", ["pairwise", "dot"])
def test_the_bonus_is_equation_18(critic):
    model = Hindsight.from_sizes(SIZE + ACTIONS, SIZE + BITS, critic=critic, lam=0.25, negatives=5, temperature=0.5)
    model.observe(*transitions(50))
    context, outcome = transitions(6)
    terms = model.score(context, outcome)
    model.noise.position = 0
    for index, noise in enumerate(model.noise.sample(6)):
        x, y = context[index], outcome[index]
        z = model.generator(x, y, noise)
        scores = [math.exp(model.critic(x, other, other[None])[0].item() / 0.5) for other in (z, *model.bank)]
        assert terms["reconstruction"][index].item() == pytest.approx(
            4 * ((model.reconstructor(x, z) - y) ** 2).sum().item(), rel=1e-4
        )
        assert terms["invariance"][index].item() == pytest.approx(math.log(scores[0] / (sum(scores) / 5)), abs=1e-4)


def test_the_critic_ascends_what_the_generator_descends_and_the_context_is_left_out():
    model = Hindsight.from_sizes(SIZE + ACTIONS, SIZE + BITS, negatives=4)
    context, outcome = transitions(16)
    context.requires_grad_()
    start = model.randomness.get_extra_state()
    model.losses(context, outcome)["invariance"].mean().backward()
    assert context.grad is None
    assert all(weight.grad is None for weight in model.reconstructor.parameters())

    model.randomness.set_extra_state(start)
    z = model.generator(context, outcome, model.randomness.normal(16, 16, device=context.device))
    others = z[(model.randomness.uniform(3, device=context.device) * 16).long()]
    objective = invariance(model.critic(context, z, others) / model.temperature).mean()
    for part, sign in ((model.generator, 1), (model.critic, -1)):
        weight = next(part.parameters())
        torch.testing.assert_close(weight.grad, sign * torch.autograd.grad(objective, weight, retain_graph=True)[0])


def test_the_invariance_weight_changes_the_bonus_and_not_the_losses():
    models = []
    for weight in (1.0, 0.25):
        torch.manual_seed(0)
        models.append(Hindsight.from_sizes(SIZE + ACTIONS, SIZE + BITS, invariance_weight=weight, seed=0))
    steps = transitions(8)
    (full, weighted), (losses, weighted_losses) = zip(
        *[(m.score(*steps), m.losses(*steps)) for m in models], strict=True
    )
    assert full["invariance"].abs().min() > 0
    torch.testing.assert_close(weighted, full | {"invariance": full["invariance"] / 4})
    torch.testing.assert_close(weighted_losses, losses)


def test_with_no_critic_only_the_reconstruction_is_left():
    model = Hindsight.from_sizes(SIZE + ACTIONS, SIZE + BITS, critic=None)
    for terms in (model.score(*transitions(8)), model.losses(*transitions(8))):
        assert terms["invariance"].abs().max() < 1e-6 and terms["reconstruction"].min() > 0
    assert not terms["invariance"].requires_grad
