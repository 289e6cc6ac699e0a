import pytest

from helpers import TINY, TINY_MAZE, metrics, train
from torchrl_explore import make_env
from torchrl_explore.recipes.run.stagger import Stagger


def test_envs_in_step_are_cut_once_each_at_its_own_point():
    env = make_env("Pendulum-v1", 4, seed=0, max_episode_steps=8).append_transform(Stagger())
    after = env.rollout(32, break_when_any_done=False)["next"]
    ends = [(row.flatten().nonzero().flatten() + 1).tolist() for row in after["truncated"]]
    assert ends == [[8, 16, 24, 32], [8, 10, 18, 26], [8, 12, 20, 28], [8, 14, 22, 30]]
    assert after["cut_short"].sum() == 3


@pytest.mark.parametrize(("stagger", "episodes"), [(True, 13), (False, 16)])
def test_cut_episodes_count_in_no_figure(tmp_path, stagger, episodes):
    train(tmp_path, *TINY, "env=Pendulum-v1", "env_options.max_episode_steps=8", "frames=128", f"stagger={stagger}")
    last = metrics(tmp_path)[-1]
    assert (float(last["episode_length"]), int(last["episodes"])) == (8, episodes)


def test_a_maze_run_that_stops_between_its_cuts_goes_on_exactly(tmp_path):
    given = [*TINY_MAZE, "bonus=none", "stagger=true"]
    train(tmp_path / "whole", *given)
    for frames in (128, 192):
        train(tmp_path / "parts", *given, f"frames={frames}")
    assert metrics(tmp_path / "parts") == metrics(tmp_path / "whole")
