"""Folders that earlier releases really wrote open whole and resume."""

import shutil
from pathlib import Path

import pytest
import torch

from helpers import contents, fails, metrics, train, typed, weights
from torchrl_explore import SettingError, load_policy, make_env, recipes
from torchrl_explore.checkpoints import checkpoint_paths, load_checkpoint
from torchrl_explore.migrations import CHECKPOINT_STEPS, CONFIG_STEPS, FORMAT_VERSION
from torchrl_explore.recipes import build, ppo
from torchrl_explore.recipes.cli import main
from torchrl_explore.recipes.run.folder import RunFolder

OLD = sorted(path.name for path in Path(__file__).parent.glob("run_format_*"))
SHORT = {"eval.episodes": 2, "progress": False}


def copied(tmp_path, name):
    """The folder, and the settings that its user gave."""
    out = Path(shutil.copytree(Path(__file__).parent / name, tmp_path / "run"))
    return out, RunFolder(out).read_config()[1] | SHORT


def test_every_format_has_its_steps():
    assert list(CONFIG_STEPS) == list(CHECKPOINT_STEPS) == list(range(1, FORMAT_VERSION))


@pytest.mark.parametrize("name", OLD)
def test_an_old_folder_opens_whole_and_resumes(tmp_path, name):
    out, given = copied(tmp_path, name)
    before, files, settings = metrics(out), contents(out), RunFolder(out).read_config()[0]
    checkpoint = torch.load(checkpoint_paths(out)[0])
    saved = checkpoint["parts"].get("policy") or checkpoint["policy"]["weights"]
    policy = load_policy(out)
    assert all(value.equal(policy.state_dict()[key].to(value.dtype)) for key, value in saved.items())
    if not settings.noise.name or settings.env == "maze":
        assert make_env(settings.env, 2).rollout(3, policy).shape == (2, 3)
    if (out / "best_policy.pt").exists():
        assert weights(load_policy(out, "best")).shape == weights(policy).shape
    else:
        with pytest.raises(SettingError, match="no best_policy"):
            load_policy(out, "best")
    main(["evaluate", str(out)])
    assert contents(out) == files

    assert train(out, *typed(given), "frames=256")["frames"] == 256
    assert [{key: row[key] for key in before[0]} for row in metrics(out)[:-1]] == before
    # One more batch moves the weights a little. Fresh ones would be far away.
    assert 0 < (weights(load_policy(out)) - weights(policy)).norm() < 0.3 * weights(policy).norm()
    assert train(out, "--config", str(out / "config.yaml"), "frames=320")["frames"] == 320
    assert RunFolder(out).read_record().format_version == FORMAT_VERSION


def test_an_old_dqn_run_keeps_its_replay_buffer_and_its_epsilon(tmp_path):
    out, given = copied(tmp_path, "run_format_1_dqn")
    assert "epochs" in given  # DQN ignores it, and a new run is refused for it.
    before = float(load_policy(out)[-1].eps)
    recipes.train(**given, frames=256, out=out)
    assert load_checkpoint(out)["parts"]["replay"]["count"] == 100
    assert float(load_policy(out)[-1].eps) == pytest.approx(before - 0.98 * 64 / 20_000, abs=1e-5)


def test_combined_bonuses_keep_the_defaults_that_they_were_trained_with(tmp_path):
    out, _ = copied(tmp_path, "run_format_1_combined")
    assert "ridge" not in (out / "config.yaml").read_text()
    assert RunFolder(out).read_config()[0].bonus.ridge == 0.1


@pytest.mark.parametrize(("name", "hidden"), [("run_format_1_minigrid", [4, 4]), ("run_format_2", [8])])
def test_an_old_run_starts_others(tmp_path, name, hidden):
    out, given = copied(tmp_path, name)
    del given["agent.hidden"]
    recipes.train(**given, frames=64, init_from=out, out=tmp_path / "next")
    assert RunFolder(tmp_path / "next").read_config()[0].agent.hidden == hidden


def test_an_old_config_repeats_its_run_without_what_the_preset_has_gained(tmp_path):
    out, _ = copied(tmp_path, "run_format_2")
    train(tmp_path / "next", "--config", str(out / "config.yaml"), "seed=7")
    settings = RunFolder(tmp_path / "next").read_config()[0]
    assert not (settings.agent.standardize or settings.agent.separate_critic or settings.ppo.bounds_coeff)


def test_an_old_result_is_not_given_out_as_that_of_a_users_recipe(tmp_path):
    out, given = copied(tmp_path, "run_format_1")

    def mine(run):
        ppo.train(run)

    with pytest.raises(SettingError, match="no record that"):
        recipes.train(**given, recipe=mine, frames=192, out=out)
    assert recipes.train(**given, recipe=mine, frames=256, out=out).summary["frames"] == 256


def test_a_later_format_is_refused(tmp_path, capsys):
    out, _ = copied(tmp_path, "run_format_1")
    config = out / "config.yaml"
    config.write_text(config.read_text().replace("format_version: 1", "format_version: 99"))
    fails(capsys, 2, "format version 99", main, ["evaluate", str(out)])


def test_beside_an_old_default_bonus_the_other_part_keeps_its_weights_and_its_optimiser(tmp_path):
    out, given = copied(tmp_path, "run_format_1_times_rnd")
    old = torch.load(checkpoint_paths(out)[0])["parts"]["bonus"]
    recipes.train(**given, frames=256, out=out)
    new = load_checkpoint(out)["parts"]["bonus"]
    targets = [key for key in old if key.startswith("parts.second.target.") and key.endswith("weight")]
    assert targets and all(new[key].equal(old[key]) for key in targets if "moments" not in key)
    assert new["parts.second.optimizer.steps_0"] == old["optimizer.steps_0"] + 2
    assert new["parts.first.optimizer.steps_0"] == 2


@pytest.mark.parametrize(("name", "horizon"), [("run_format_2_hindsight", 1), ("run_format_2_hindsight_combined", 8)])
def test_an_old_hindsight_run_keeps_its_bonus(tmp_path, name, horizon):
    settings = RunFolder(copied(tmp_path, name)[0]).read_config()[0]
    bonus = build.bonus(settings, make_env(settings.env))
    bonus = bonus.parts["first"] if "combined" in name else bonus
    assert (bonus.horizon, bonus.predictor.invariance_weight, settings.imitation.weight) == (horizon, 1, 0)


@pytest.mark.parametrize("name", ["byol_hindsight", "byol_hindsight+rnd"])
def test_an_old_byol_run_reads_its_images_as_it_did(tmp_path, name):
    out, given = copied(tmp_path, "run_format_5_hindsight")
    config = out / "config.yaml"
    config.write_text(config.read_text().replace("name: byol_hindsight", f"name: {name}"))
    assert RunFolder(out).read_config()[0].bonus.standardize_images is False
    recipes.train(**given, frames=64, out=tmp_path / "new")
    assert RunFolder(tmp_path / "new").read_config()[0].bonus.standardize_images is True


def test_an_old_config_on_atari_gets_nothing_of_the_new_agent(tmp_path):
    out, _ = copied(tmp_path, "run_format_3")
    train(tmp_path / "next", "--config", str(out / "config.yaml"), "env=ALE/Pong-v5", "frames=64", "eval.max_steps=2")
    settings = RunFolder(tmp_path / "next").read_config()[0]
    assert not (settings.patience or settings.agent.center_images or settings.bonus.frontier)
    assert settings.imitation.rows == 256
