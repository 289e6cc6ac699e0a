"""Settings as people type them, and bad ones."""

import subprocess
import sys

import pytest

from helpers import TINY_GRID, train
from torchrl_explore import NormalizeBonus
from torchrl_explore.recipes.cli import main
from torchrl_explore.recipes.settings.arguments import parse
from torchrl_explore.recipes.settings.compose import compose


def settings(*arguments, **options):
    return compose(parse(arguments, **options)[0])


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("frames=1e6", "frames=1000000"),
        ("frames=2_500_000", "frames=2500000"),
        ("frames=1.5M", "frames=1500000"),
        ("bonus=TeCLE", "bonus=tecle"),
        ("bonus=BYOL-Hindsight", "bonus=byol_hindsight"),
        ("bonus=None", "bonus=none"),
        ("noise=Sticky,shuffle", "noise=[shuffle,sticky]"),
        ("noise=on-demand+gaussian", "noise=[gaussian,on_demand]"),
        ("+env_options.layout_seed=3", "env_options.layout_seed=3"),
        ("preset=Paper", "preset=paper"),
        ("stop_return=None", "stop_return=null"),
    ],
)
def test_spellings(typed, clean):
    assert settings(typed) == settings(clean)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    text = "# réglages\r\nbonus: TeCLE\r\nbonus.beta: 2\r\nframes: 1e5\r\nlr: 3e-4\r\nagent:\r\nout: C:\\runs\\é\r\n"
    (tmp_path / "run.yaml").write_bytes(text.encode(encoding))
    expected = settings("bonus=tecle", "bonus.beta=2", "frames=100000", "lr=0.0003", "out=C:\\runs\\é", "seed=4")
    assert settings("seed=4", config=tmp_path / "run.yaml") == expected


def test_a_path_with_spaces_and_accents_and_a_runs_own_config(tmp_path):
    first = train(tmp_path / "mes résultats (v2), final", *TINY_GRID)
    again = train(tmp_path / "again", "--config", str(tmp_path / "mes résultats (v2), final" / "config.yaml"))
    assert first["eval_return"] == again["eval_return"]


def test_a_preset_follows_the_bonus_the_algorithm_and_the_env():
    assert compose({}).agent.hidden == [128]
    for other in ({"bonus.name": "icm"}, {"algorithm": "dqn"}, {"bonus.name": "icm*rnd"}):
        assert compose(other).agent.hidden == [128, 128]
    assert compose({"env_options.view": "rgb"}).agent.architecture == "patches"


@pytest.mark.parametrize("env", ["MiniGrid-Dynamic-Obstacles-6x6-v0", "CartPole-v1"])
def test_the_command_takes_the_librarys_defaults_for_the_default_bonus(env):
    chosen, normalizer = compose({"env": env}), NormalizeBonus()
    assert not chosen.bonus.model_extra
    assert (chosen.bonus.normalize, chosen.bonus.normalize_momentum) == (
        normalizer.mode,
        normalizer.bonus_moments.momentum,
    )
    assert (chosen.balance, chosen.extrinsic_weight) == ("auto", 1)
    assert compose({"env": env, "extrinsic_weight": 30}).balance == "fixed"


def test_on_atari_the_balance_sets_itself_unless_a_weight_is_named():
    chosen = compose({"env": "ALE/Pong-v5"})
    assert (chosen.balance, chosen.extrinsic_weight) == ("auto", 1)
    assert compose({"env": "ALE/Pong-v5", "extrinsic_weight": 30}).balance == "fixed"


def test_on_atari_the_frontier_reads_no_reward_in_a_run_without_rewards():
    options = [compose({"env": "ALE/Pong-v5", "extrinsic_weight": weight}).bonus.model_extra for weight in (1, 0)]
    assert options == [{"frontier": True, "milestones": True}, {"frontier": True, "milestones": False}]


def test_the_paper_presets_are_the_papers_tables():
    keys = ("num_envs", "rollout_length", "minibatch_size", "epochs", "lr", "entropy_coeff", "gamma")
    grid, atari = settings("preset=paper", "bonus=tecle"), settings("preset=paper", "bonus=tecle", "env=ALE/Qbert-v5")
    assert [getattr(grid, key) for key in keys] == [16, 128, 256, 4, 1e-3, 0.01, 0.99]
    assert [getattr(atari, key) for key in keys] == [32, 128, 512, 4, 1e-4, 0.001, 0.999]
    assert (grid.ppo.clip, atari.ppo.clip, atari.bonus.discount, atari.life_loss_terminal) == (0.2, 0.1, 0.99, True)
    byol = settings("preset=paper", "bonus=byol_hindsight", "env=VentureNoFrameskip-v4", "noise=sticky")
    assert (byol.algorithm, byol.agent.share_belief, byol.noise.sticky_probability, byol.bonus.weight) == (
        "vmpo",
        True,
        0.1,
        0.2,
    )
    assert (
        byol.bonus.model_extra.items()
        >= {"hidden": 512, "layers": 3, "hindsight_size": 256, "lam": 1, "horizon": 8}.items()
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("env=MiniGrid-DorKey-8x8-v0", "did you mean MiniGrid-DoorKey-8x8-v0"),
        ("env=ALE/Pongg-v5", "did you mean ALE/Pong-v5"),
        ("env=Maze", "did you mean maze"),
        ("env=nowhere:Thing-v0", "nowhere"),
        ("bonus=tekle", "did you mean tecle"),
        ("bonus=tecle bonus.betta=1", "did you mean bonus.beta"),
        ("bonus=tecle bonus.beta=blue", "bonus.beta=blue"),
        ("bonus=e3b bonus.ridge=0", "ridge must be above 0"),
        ("bonus.weight=-1", "bonus.weight=-1"),
        ("noise=shufle", "did you mean shuffle"),
        ("noise=brownian", "maze"),
        ("noise=static noise.trigger=12", "trigger 12"),
        ("framez=10", "did you mean frames"),
        ("clip=0.1", "ppo.clip"),
        ("agent.hiden=[8]", "did you mean agent.hidden"),
        ("frames=0", "frames=0"),
        ("frames=1.5", "frames=1.5"),
        ("gamma=2", "gamma=2"),
        ("lr=nan", "lr=nan"),
        ("seed=1,2", "-m"),
        ("frames", "key=value"),
        ("preset=quick", "preset"),
        ("device=tpu", "device"),
        ("device=cuda:99", "CUDA"),
        ("env_options.layout_sed=1", "did you mean layout_seed"),
        ("env=maze env_options.size=3", "size"),
        ("env=Pendulum-v1 algorithm=dqn", "discrete"),
        ("init_from=nowhere", "nowhere"),
        ("num_envs=1e9", "GB of memory"),
        ("agent.hidden=[1e6,1e6]", "GB of memory"),
        ("algorithm=dqn dqn.buffer_size=1e12", "GB of memory"),
        ("--config missing.yaml", "missing.yaml"),
        ("-m bonus=icm,rndd", "did you mean rnd"),
        ("-m seed=1,2 hydra/launcher=slurm", "slurm"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(tmp_path, monkeypatch, capsys, arguments, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as exit:
        main(["train", *arguments.split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert exit.value.code == 2
    assert not list(tmp_path.iterdir())


def test_help_needs_no_torch_and_the_library_no_hydra_plots_or_global_state():
    script = """
import contextlib, sys
from torchrl_explore.recipes.cli import main
with contextlib.suppress(SystemExit):
    main(["train", "--help"])
assert "torch" not in sys.modules
import logging, os, warnings, gymnasium, numpy, torch, torchrl.envs, torchrl.modules, torchrl.objectives
def state():
    generators = torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()
    registries = [list(items) for items in (warnings.filters, gymnasium.registry, logging.root.handlers)]
    return generators, torch.get_num_threads(), dict(os.environ), registries
before, loaded = state(), set(sys.modules)
from torchrl_explore import *
assert state() == before
unwanted = ("hydra", "matplotlib", "torchrl_explore.recipes")
assert not [name for name in set(sys.modules) - loaded if name.startswith(unwanted)]
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
