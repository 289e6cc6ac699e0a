"""Every registered bonus against the contract, and bonuses that break it against its checks."""

import pytest
import torch

from torchrl_explore import (
    ICM,
    RND,
    Bonus,
    BYOLHindsight,
    Disagreement,
    EpisodicCount,
    SettingError,
    TeCLE,
    check_bonus,
)
from torchrl_explore.bonuses.registry import BONUSES
from torchrl_explore.testing.contract import CHECKS, Subject

MAKERS = {name: cls.from_env for name, cls in BONUSES.items()} | {
    "sum": lambda env: ICM.from_env(env) + RND.from_env(env),
    "product": lambda env: EpisodicCount.from_env(env) * BYOLHindsight.from_env(env, horizon=2, critic="pairwise"),
    "random_features": lambda env: Disagreement.from_env(env, random_features=True),
    "tecle_paper": lambda env: TeCLE.from_env(env, architecture="tecle_embedding", standardize=True),
}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", MAKERS)
def test_contract(name, check):
    CHECKS[check](Subject(MAKERS[name]))


class LearnsWhileScoring(RND):
    def score(self, steps):
        self.take_in(steps)
        return super().score(steps)


class CentresOnTheBatch(RND):
    def score(self, steps):
        error = super().score(steps)
        return error - error.mean()


class RemembersAcrossEpisodes(EpisodicCount):
    def score(self, steps):
        steps.first = torch.zeros_like(steps.first)
        self.first_visit = False
        return super().score(steps)


class DrawsGlobally(Bonus):
    def score(self, steps):
        return torch.rand(steps.first.shape)


class KeepsAPlainCounter(RND):
    calls = 0

    def score(self, steps):
        self.calls += 1
        return super().score(steps) * self.calls


class ClimbsItsLoss(RND):
    def losses(self, steps):
        return {name: 2 * value.detach() - value for name, value in super().losses(steps).items()}


def serving(accepts):
    class Choosy(RND):
        @classmethod
        def default_networks(cls, spaces):
            if not accepts(spaces):
                raise SettingError("not this space")
            return super().default_networks(spaces)

    return Choosy


def is_the_plain_grid(spaces):
    return [space.shape for space in spaces.observations.values()] == [(5, 5, 2)] and not spaces.action.one_hot


@pytest.mark.parametrize(
    ("broken", "check"),
    [
        (LearnsWhileScoring, "writes_only_its_keys"),
        (CentresOnTheBatch, "pieces_equal_the_whole"),
        (CentresOnTheBatch, "envs_and_episodes_are_separate"),
        (RemembersAcrossEpisodes, "envs_and_episodes_are_separate"),
        (DrawsGlobally, "uses_its_own_generator"),
        (KeepsAPlainCounter, "state_dict_carries_everything"),
        (ClimbsItsLoss, "learning_goes_downhill"),
        (serving(lambda spaces: False), "every_space"),
        (serving(is_the_plain_grid), "every_space"),
    ],
)
def test_a_check_catches_the_fault_that_it_is_for(broken, check):
    with pytest.raises(AssertionError):
        CHECKS[check](Subject(broken.from_env))
    with pytest.raises(AssertionError):
        check_bonus(broken)


@pytest.mark.parametrize(
    "accepts", [lambda spaces: not spaces.action.discrete, lambda spaces: len(spaces.observations) > 1]
)
def test_a_bonus_for_one_kind_of_space_is_checked_there(accepts):
    check_bonus(serving(accepts))


def test_a_weight_that_counts_must_be_trained():
    class Detached(RND):
        def losses(self, steps):
            return {name: 0 * value for name, value in super().losses(steps).items()}

    with pytest.raises(AssertionError, match="did not train"):
        CHECKS["update_moves_what_it_should"](Subject(Detached.from_env))
