import numpy as np
import pytest
import torch
from torchrl.envs import check_env_specs

from helpers import SMALL, always
from torchrl_explore import SettingError, make_env, recipes
from torchrl_explore.envs.doom import Doom
from torchrl_explore.envs.registry import DOOM_SCENARIOS

pytest.importorskip("vizdoom")
HOME = "VizdoomMyWayHome-v1"


@pytest.mark.parametrize("name", DOOM_SCENARIOS)
def test_each_scenario_meets_its_specs_and_leaves_no_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = make_env(f"Vizdoom{name}-v1", seed=0)
    check_env_specs(env)
    env.close()
    assert not list(tmp_path.iterdir())


def test_the_time_limit_truncates_and_shows_the_true_last_view():
    env = make_env(HOME, seed=0)
    batch = env.rollout(600, always([1]))  # It turns on the spot.
    env.close()
    assert batch.shape == (1, 2100 / 4)
    assert batch["next", "truncated"][0, -1] and not batch["next", "terminated"].any()
    last = batch["next", "observation"][0, -1]
    assert last.any() and not last.equal(batch["observation"][0, -1])
    assert batch["next", "reward"].sum().item() == pytest.approx(-0.21)


def test_a_seed_repeats_and_another_differs():
    views = []
    for seed in (0, 0, 1):
        env = make_env(HOME, 2, seed=seed)
        views.append(env.rollout(20, always([3, 1]))["observation"])
        env.close()
    assert torch.equal(views[0], views[1]) and not torch.equal(views[0], views[2])


def test_the_goal_pays_one_and_is_a_success():
    with Doom("my_way_home") as env:
        env.reset(seed=0)
        for action in np.random.default_rng(0).choice([1, 2, 3, 3], 50_000):
            view, reward, terminated, truncated, info = env.step(action)
            if terminated:
                break
            assert not info["success"]
            if truncated:
                env.reset()
    assert reward == pytest.approx(1, abs=1e-3) and terminated and not truncated and info["success"]
    assert np.any(view)


def test_it_trains_with_a_tv_and_logs_success(tmp_path):
    given = {"env": HOME, "noise": "static", "frames": 128, "env_options.max_episode_steps": 20}
    summary = recipes.train(**SMALL, **given, out=tmp_path).summary
    assert summary["eval_info_success"] == 0 < summary["tv_share"]


def test_a_bad_frame_skip_is_refused():
    with pytest.raises(SettingError, match="frame_skip"):
        make_env(HOME, frame_skip=0)
