"""What shows why a run fails: its map and its film."""

import json
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from helpers import POLE, REWARD, TINY, TINY_GRID, TINY_MAZE, fails, metrics, train
from torchrl_explore import load_policy, make_env, recipes
from torchrl_explore.checkpoints import load_checkpoint
from torchrl_explore.recipes import build
from torchrl_explore.recipes.cli import film, main
from torchrl_explore.recipes.report.groups import group_results
from torchrl_explore.recipes.report.maps import map_figure
from torchrl_explore.recipes.report.results import read_results
from torchrl_explore.recipes.run.folder import RunFolder
from torchrl_explore.recipes.settings.arguments import parse
from torchrl_explore.recipes.sweep.job import Job

OWN_CODE = """
import gymnasium
from torchrl_explore import RND

class Mine(RND):
    pass

class Lucky(gymnasium.Wrapper):
    def __init__(self, env, word="", **options):
        super().__init__(env)

    def step(self, action):
        *outcome, _ = self.env.step(action)
        return *outcome, {"success": True}
"""


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    (tmp_path / "seen_code.py").write_text(OWN_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("seen_code", None)


def test_a_map_holds_every_step_and_all_the_bonus_through_a_resume(tmp_path):
    for frames in (128, 256):
        train(tmp_path, *TINY_GRID, "bonus=rnd", "map=position", "coverage_frames=256", f"frames={frames}")
    sums = np.array(json.loads((tmp_path / "map.json").read_text())["sums"])
    paid = sum(64 * float(row["intrinsic_reward"]) for row in metrics(tmp_path))
    assert sums.sum(0) == pytest.approx([256, paid], rel=1e-4)
    visits, bonus = (axis.images[0] for axis in map_figure(group_results(read_results([tmp_path]))).axes if axis.images)
    counted = np.loadtxt(tmp_path / "coverage.csv", delimiter=",")[1:-1, 1:-1]
    assert visits.get_array().filled(0).tolist() == counted.tolist()
    assert visits.axes.get_ylim() == (len(counted) + 0.5, 0.5)
    assert (bonus.get_array() * counted).sum() == pytest.approx(paid, rel=1e-4)


def test_a_bad_map_is_refused_before_anything_is_written(tmp_path, capsys):
    for chosen, words in (("[0,4]", "there are 4"), ("position", "has no position")):
        fails(capsys, 2, words, train, tmp_path / "run", "env=CartPole-v1", *TINY, f"map={chosen}")
    assert not (tmp_path / "run").exists()


def filmed(folder, *arguments):
    """The frames that the GIF was made of, and the bonus that it shows."""
    with mock.patch.object(film, "compose", side_effect=film.compose) as compose:
        main(["evaluate", str(folder), "--gif", str(folder / "agent.gif"), *arguments])
    return compose.call_args.args[0], compose.call_args.args[2]


def test_the_gif_is_large_and_shows_the_trained_bonus_of_each_step(tmp_path):
    settings = {"env": "maze", "env_options.max_steps": 6, "bonus": "rnd", "frames": 128}
    recipes.train(**POLE | settings, out=tmp_path)
    played, play_episode = [], film.play_episode
    with mock.patch.object(film, "play_episode", lambda *given: played.append(play_episode(*given)) or played[0]):
        worlds, paid = filmed(tmp_path)
    gif = Image.open(tmp_path / "agent.gif")
    assert (len(worlds), len(paid), gif.n_frames) == (7, 6, 7)
    assert gif.height >= 400 and gif.width >= 800
    bonus = build.bonus(RunFolder(tmp_path).read_config()[0], make_env("maze"))
    assert bonus(played[0][1])[REWARD].flatten().numpy() != pytest.approx(paid)
    bonus.load_state_dict(load_checkpoint(tmp_path)["parts"]["bonus"])
    assert bonus(played[0][1])[REWARD].flatten().numpy() == pytest.approx(paid)


def test_filming_the_best_policy_leaves_the_weights_that_it_shares_alone(tmp_path, capsys):
    train(tmp_path, *TINY_MAZE, "preset=paper", "bonus=byol_explore", "env_options.max_steps=4")
    with mock.patch.object(film, "save_gif") as save_gif:
        main(["evaluate", str(tmp_path), "policy=best", "--gif", str(tmp_path / "agent.gif")])
    _, policy, bonus, *_ = save_gif.call_args.args
    assert not {*map(id, policy.parameters())} & {*map(id, bonus.parameters())}
    assert all(map(torch.equal, policy.parameters(), load_policy(tmp_path, "best").parameters(), strict=True))


def test_a_folder_alone_imports_neither_a_wrapper_nor_a_bonus(tmp_path, capsys, own_code):
    folder, wrappers = tmp_path / "run", "env_options.wrappers=[seen_code:Lucky]"
    summary = train(folder, *TINY_GRID, "frames=64", wrappers, "bonus=seen_code:Mine")
    assert summary["eval_info_success"] == 1
    del sys.modules["seen_code"]
    fails(capsys, 2, "add env_options.wrappers=", main, ["evaluate", str(folder)])
    trusted = ["--config", str(folder / "config.yaml"), "bonus=rnd"]
    fails(capsys, 2, "add env_options.wrappers=", train, tmp_path / "other", *trusted)
    assert filmed(folder, "env_options.wrappers=[]")[1] is None
    assert "add bonus=seen_code:Mine" in capsys.readouterr().err and "seen_code" not in sys.modules
    assert filmed(folder, wrappers, "bonus=seen_code:Mine")[1] is not None


def test_a_sweep_hands_its_wrappers_on_as_they_were_typed(tmp_path):
    given = {"out": "x", "env_options.wrappers": ["ClipReward(0, 1)", "seen_code:Lucky(word='a\\\\', other=\"b\")"]}
    job = Job.prepare(given, None, tmp_path / "job.yaml", 1)
    assert parse(job.command[4:], config=tmp_path / "job.yaml")[0].items() >= given.items()


def test_workers_report_their_infos(tmp_path, own_code):
    arguments = ["env=CartPole-v1", "bonus=none", "frames=256", "workers=2", "env_options.wrappers=seen_code:Lucky"]
    assert train(tmp_path / "run", *arguments, *TINY)["info_success"] == 1
