"""The command and the recipes, end to end on tiny runs."""

import importlib.metadata
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image

from helpers import TINY, TINY_GRID, TINY_MAZE, fails, metrics, train, weights
from torchrl_explore import load_policy, make_env
from torchrl_explore.checkpoints import load_checkpoint
from torchrl_explore.names import BONUS_CLASSES
from torchrl_explore.recipes import build, ppo, replay
from torchrl_explore.recipes.cli import main
from torchrl_explore.recipes.run.folder import RunFolder

DQN = ["algorithm=dqn", "dqn.warmup_frames=100", "dqn.updates_per_batch=2", "dqn.buffer_size=150", "log_every=0"]
ATARI = [
    "env=ALE/Pong-v5",
    "env_options.max_steps=10",
    "frames=16",
    *TINY,
    "num_envs=2",
    "rollout_length=8",
    "eval.episodes=1",
]


def policy_weights(folder):
    return weights(load_policy(folder))


@pytest.mark.parametrize("bonus", ["none", *BONUS_CLASSES, "icm+rnd", "episodic_count*rnd"])
def test_every_bonus_trains_under_noise(tmp_path, bonus):
    summary = train(tmp_path, *TINY_GRID, f"bonus={bonus}", "noise=shuffle+sticky")
    rows = metrics(tmp_path, without=())
    assert list(rows[0])[:3] == ["frames", "seconds", "return"]
    assert [row["frames"] for row in rows] == ["64", "128", "192"]
    assert {"frames", "seconds", "steps_per_second", "eval_return"} <= summary.keys()
    assert 0 < summary["tv_share"] < 0.5


@pytest.mark.parametrize(
    "arguments",
    [
        [*TINY_GRID, "preset=paper", "bonus=tecle", "noise=gaussian"],
        [*TINY_GRID, "preset=paper", "bonus=icm_hindsight", "backend=gymnasium"],
        [*TINY_GRID, "bonus=icm", "agent.recurrent_size=8", "noise=[patch,pixels]"],
        [*TINY_GRID, "env=MiniGrid-Dynamic-Obstacles-5x5-v0", "noise=static", "algorithm=vmpo"],
        [*TINY_GRID, *DQN, "bonus=rnd"],
        [*TINY_GRID, *DQN, "bonus=tecle"],
        [*TINY_MAZE, "bonus=byol_hindsight", "preset=paper", "frames=64", "noise=on_demand"],
        [*TINY_MAZE, "bonus=byol_explore", "agent.recurrent_size=8", "agent.share_belief=true", "noise=brownian"],
        [*TINY, "env=Pendulum-v1", "frames=128", "noise=static", "env_options.max_episode_steps=9"],
        [*TINY, "env=CartPole-v1", "frames=128", "bonus=e3b", "logger=tensorboard"],
        [*ATARI, "preset=paper", "bonus=tecle", "noise=sticky+static"],
        [*ATARI, "preset=paper", "bonus=rnd", "extrinsic_weight=0"],
        [*ATARI, "env=ALE/MontezumaRevenge-v5"],
    ],
    ids=lambda arguments: " ".join(arguments[-3:]),
)
def test_recipes_presets_and_envs(tmp_path, arguments):
    summary = train(tmp_path, *arguments)
    assert summary["eval_episodes"] in (1, 2)
    assert any(name.startswith("loss_") and value for name, value in metrics(tmp_path)[-1].items())
    main(["evaluate", str(tmp_path)])


def test_the_bonus_reaches_the_policy_through_its_weight_alone(tmp_path):
    runs = {
        "off": ["bonus=rnd", "bonus.weight=0"],
        "other": ["bonus=icm", "bonus.weight=0"],
        "on": ["bonus=rnd", "bonus.weight=1"],
    }
    for name, arguments in runs.items():
        train(tmp_path / name, *TINY_GRID, "extrinsic_weight=0", *arguments)
    assert torch.equal(policy_weights(tmp_path / "off"), policy_weights(tmp_path / "other"))
    assert not torch.equal(policy_weights(tmp_path / "off"), policy_weights(tmp_path / "on"))


def test_the_weight_follows_its_schedule(tmp_path):
    train(tmp_path, *TINY_GRID, "bonus.weight=1", "bonus.schedule=linear", "bonus.decay_frames=128")
    assert [float(row["bonus_weight"]) for row in metrics(tmp_path)] == [0.5, 0, 0]


def test_the_learning_rate_drops_where_it_is_told_to(tmp_path):
    runs = {"dropped": ["lr=0.01", "lr_drop_frames=64"], "constant": ["lr=0.01"]}
    for name, arguments in runs.items():
        train(tmp_path / name, *TINY_GRID, *arguments)
    dropped, constant = (metrics(tmp_path / name) for name in runs)
    assert dropped[0] == constant[0]
    assert abs(float(dropped[1]["kl_approx"])) != abs(float(constant[1]["kl_approx"]))


def test_it_learns_and_stops_at_the_target(tmp_path):
    summary = train(
        tmp_path, "env=MiniGrid-Empty-5x5-v0", "noise=static", "frames=1e5", "stop_return=0.9", "progress=false"
    )
    assert summary["frames"] < 1e5
    assert summary["eval_return"] > 0.85
    assert summary["eval_episodes"] == 100
    batch = make_env("MiniGrid-Empty-5x5-v0", 8, seed=9).rollout(40, load_policy(tmp_path), break_when_any_done=False)
    assert batch["next", "terminated"].sum() >= 16


def test_the_seed_decides_and_evaluating_does_not_disturb_training(tmp_path):
    for name, extra in {
        "a": [],
        "b": ["eval.every=64", "eval.greedy=true", "eval.noise=gaussian"],
        "c": ["seed=1"],
    }.items():
        train(tmp_path / name, *TINY_GRID, "bonus=tecle", "noise=static", *extra)
    a, b, c = (metrics(tmp_path / name, without=("seconds", "eval_return")) for name in "abc")
    assert a == b != c
    assert all(row["eval_return"] for row in metrics(tmp_path / "b"))


def test_init_from_fine_tunes_a_reward_free_run(tmp_path):
    train(tmp_path / "free", *TINY_GRID, "extrinsic_weight=0", "seed=3")
    train(tmp_path / "tuned", *TINY_GRID, f"init_from={tmp_path / 'free'}", "lr=1e-9", "num_envs=2")
    torch.testing.assert_close(policy_weights(tmp_path / "tuned"), policy_weights(tmp_path / "free"), atol=1e-6, rtol=0)


def test_a_recurrent_policy_rolls_out_on_a_plain_env(tmp_path):
    train(tmp_path, *TINY_MAZE, "bonus=rnd", "agent.recurrent_size=8")
    assert "trackers" in metrics(tmp_path)[0]
    batch = make_env("maze", 2).rollout(3, load_policy(str(tmp_path)))
    assert torch.equal(batch["previous_state"][:, 1:], batch["recurrent_state"][:, :-1])


@pytest.mark.parametrize("arguments", [TINY_MAZE, TINY_GRID, [*TINY_GRID, "env_options.layout_seed=1"]])
def test_evaluate_repeats_the_summary_and_saves_a_gif(tmp_path, capsys, arguments):
    summary = train(tmp_path, *arguments, "bonus=none", "noise=shuffle")
    capsys.readouterr()
    main(["evaluate", str(tmp_path), "--gif", str(tmp_path / "agent.gif")])
    assert json.loads(capsys.readouterr().out).items() <= summary.items()
    assert Image.open(tmp_path / "agent.gif").n_frames > 1
    main(["evaluate", str(tmp_path), "episodes=7", "noise=none", "greedy=true"])
    assert json.loads(capsys.readouterr().out)["eval_episodes"] == 7


@pytest.mark.parametrize("bonus", ["rnd", "episodic_count"])
def test_dqn_rescores_samples_unless_the_bonus_has_memory(tmp_path, monkeypatch, bonus):
    samples, mix = [], replay.mix_rewards
    monkeypatch.setattr(replay, "mix_rewards", lambda sample, run: samples.append(sample.clone()) or mix(sample, run))
    train(tmp_path, *TINY_GRID, *DQN, f"bonus={bonus}", "dqn.buffer_size=500")
    stored = load_checkpoint(tmp_path)["parts"]["replay"]["rows"]["next"]["intrinsic_reward"]
    as_stored = torch.isin(samples[-1]["next", "intrinsic_reward"], stored).float().mean()
    assert as_stored == 1 if bonus == "episodic_count" else as_stored < 0.5


def test_a_copied_recipe_runs_with_the_users_own_env_and_bonus(tmp_path):
    shutil.copy(ppo.__file__, tmp_path / "mine.py")
    (tmp_path / "lab.py").write_text(
        "import gymnasium\nfrom torchrl_explore import RND\n"
        "gymnasium.register('Pole-v0', 'gymnasium.envs.classic_control:CartPoleEnv', max_episode_steps=20)\n"
        "class Mine(RND): pass\n"
    )
    arguments = [*TINY, "env=lab:Pole-v0", "bonus=lab:Mine", "bonus.hidden=8", "frames=64"]
    subprocess.run([sys.executable, "mine.py", *arguments], cwd=tmp_path, check=True)
    (config,) = Path(tmp_path, "runs").rglob("config.yaml")
    saved = yaml.safe_load(config.read_text())
    assert (saved["backend"], saved["bonus"]["hidden"], saved["record"]["versions"]["torch"]) == (
        "gymnasium",
        8,
        importlib.metadata.version("torch"),
    )


def test_an_option_can_be_for_one_part_of_a_combination(tmp_path, capsys):
    given = [*TINY_GRID, "bonus=icm+rnd", "bonus.lr=0.01"]
    for frames in (64, 128):
        train(tmp_path, *given, "bonus.rnd.lr=2e-2", f"frames={frames}")
    settings = RunFolder(tmp_path).read_config()[0]
    assert [part.lr for part in build.bonus(settings, make_env(settings.env)).parts.values()] == [0.01, 0.02]
    fails(capsys, 2, "bonus.rnd.forward_weight", train, tmp_path / "other", *given, "bonus.rnd.forward_weight=0.5")
