import importlib.util

import pytest
import torch
from torchrl.envs import check_env_specs

from torchrl_explore import NoisyTV, SettingError, StickyActions, make_env

needs_envpool = pytest.mark.skipif(importlib.util.find_spec("envpool") is None, reason="needs envpool")
BACKENDS = ["gymnasium", pytest.param("envpool", marks=needs_envpool)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_episode_is_a_whole_game_with_unclipped_score_and_true_last_frame(backend):
    env = make_env("ALE/SpaceInvaders-v5", 2, seed=0, backend=backend)
    batch = env.rollout(1100, break_when_any_done=False)
    after, done = batch["next"], batch["next", "done"].squeeze(-1)
    assert (batch["observation"].shape[2:], batch["observation"].dtype) == ((4, 84, 84), torch.uint8)
    assert after["reward"].max() > 1
    assert done.any()
    # Every next observation, an episode's last too, continues the stack of frames.
    assert torch.equal(after["observation"][:, :, :3], batch["observation"][:, :, 1:])
    env_index, end = done[:, :-1].nonzero()[0].tolist()
    assert after["life_lost"][env_index, : end + 1].sum() == 2
    assert batch["is_init"][env_index, end + 1]
    assert not torch.equal(batch["observation"][env_index, end + 1], after["observation"][env_index, end])


@pytest.mark.parametrize("backend", BACKENDS)
def test_limit_seed_and_specs(backend):
    def frames(seed):
        torch.manual_seed(0)
        return make_env("BreakoutNoFrameskip-v4", 1, seed=seed, backend=backend, max_steps=30).rollout(50)

    batch = frames(0)
    assert batch.shape == (1, 30)
    assert batch["next", "truncated"][0, -1]
    assert torch.equal(batch["observation"], frames(0)["observation"])
    check_env_specs(make_env("ALE/Pong-v5", 2, backend=backend).append_transform(NoisyTV("patch")))


def test_the_tv_has_its_own_remote():
    assert make_env("ALE/Pong-v5").append_transform(NoisyTV("static")).action_spec.n == 7


def test_two_kinds_of_stickiness_never_stack():
    with pytest.raises(SettingError, match=r"already 0\.25 sticky"):
        make_env("ALE/Pong-v5").append_transform(StickyActions()).rollout(1)
    assert make_env("PongNoFrameskip-v4").append_transform(StickyActions()).rollout(2).shape == (1, 2)


@needs_envpool
def test_montezuma_reports_its_room():
    assert make_env("ALE/MontezumaRevenge-v5").rollout(3)["next", "room"].flatten().tolist() == [1, 1, 1]
