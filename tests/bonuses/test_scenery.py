"""The default bonus's term for a gliding camera, against a loop over earlier palettes."""

import collections
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import REWARD, close, walk
from mural import Mural
from torchrl_explore import NoisyTV, RepeatableNovelty, make_env
from torchrl_explore.bonuses.repeatable_novelty.scenery import Scenery

LEFT, RIGHT = 0, 1


def trained(world=Mural, tv=False, **options):
    torch.manual_seed(0)
    env = make_env(world, 16, seed=0)
    env = env.append_transform(NoisyTV("static", seed=0)) if tv else env
    bonus = RepeatableNovelty.from_env(env, seed=0, **options)
    for _ in range(3):
        bonus.update(bonus(env.rollout(16)))
    bonus.forget()
    return bonus


def slow_worth(levels, first, lag):
    """`levels` are `[envs, T, cells, channels]`."""
    worth = torch.zeros(first.shape)
    for env, time in np.ndindex(first.shape):
        if first[env, time]:
            episode = []
        shown = collections.Counter(thing for cell in levels[env, time].tolist() for thing in enumerate(cell))
        episode.append(shares := {thing: count / shown.total() for thing, count in shown.items()})
        worth[env, time] = 15 * min(
            sum((math.sqrt(shares.get(thing, 0)) - math.sqrt(old.get(thing, 0))) ** 2 for thing in shares | old) / 2
            for old in episode[:-lag] or episode[:1]
        )
    return worth


@given(st.lists(st.integers(1, 20), max_size=3))
def test_it_equals_a_loop_over_earlier_palettes(sizes):
    sizes = [*sizes, 34]
    (reader,) = RepeatableNovelty.from_env(make_env(Mural)).cell_readers
    scenery, levels = Scenery([reader], 512), torch.randint(16, (2, sum(sizes), 144, 3))
    first = torch.rand(2, sum(sizes)) < torch.tensor([[0.0], [0.1]])
    first[:, 0] = True
    scenery.motion.update(torch.tensor([1.0, 0, 1]))
    pieces = zip((levels * reader.level).flatten(2).split(sizes, 1), first.split(sizes, 1), strict=True)
    found = torch.cat([scenery([values], starts) for values, starts in pieces], 1)
    assert found.allclose(slow_worth(levels, first, 16), atol=1e-4)
    assert not found.allclose(slow_worth(levels, first, 1), atol=1e-4)


@pytest.mark.parametrize("tv", [False, True])
@pytest.mark.parametrize(("world", "glides"), [({}, True), ({"stride": 60}, False), ({"sprite": True}, False)])
def test_a_camera_glides_if_it_moves_and_does_not_jump(world, glides, tv):
    assert trained(lambda: Mural(**world), tv).scenery.glides == glides


def test_without_a_gliding_camera_the_bonus_is_as_without_the_term():
    def jumping():
        return Mural(stride=60)

    batch = make_env(jumping, 16, seed=1).rollout(24)
    assert trained(jumping)(batch.clone())[REWARD].equal(trained(jumping, scenery=False)(batch.clone())[REWARD])


@pytest.mark.parametrize(("scenery", "least", "most"), [(True, 0, 0.2), (False, 0.4, 2)])
def test_new_views_of_the_same_wall_pay_far_less_than_travel(scenery, least, most):
    def paid(**world):
        batch = walk(make_env(lambda: Mural(**world), seed=1), [RIGHT] * 40)
        return trained(scenery=scenery)(batch)[REWARD][:, 16:].mean()

    assert least <= paid(length=48) / paid(stride=8) < most


def test_its_memory_is_saved_and_ends_with_the_episode():
    env, bonus, copy = make_env(lambda: Mural(4), seed=1), trained(), trained(lambda: Mural(sprite=True))
    early, late = walk(env, [RIGHT] * 20 + [LEFT] * 19).split(20, 1)
    bonus(early)
    copy.load_state_dict(bonus.state_dict())
    way_back = bonus(late.clone())["bonus", "scenery"]
    assert close(copy(late.clone())["bonus", "scenery"], way_back)
    bonus.forget()
    assert way_back[0, 8:].max() < 1e-3 < bonus(late)["bonus", "scenery"][0, 8:].min()
