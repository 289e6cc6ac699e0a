"""A recipe can be changed, and its results are never taken for another's."""

import functools
import json
import runpy
import sys
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.collectors import Collector
from torchrl.envs import CatFrames, RewardScaling

from helpers import POLE, contents, fails, typed, weights
from torchrl_explore import SettingError, load_policy, make_env, recipes
from torchrl_explore.agents.policies import make_policy, save_policy
from torchrl_explore.checkpoints import checkpoint_paths
from torchrl_explore.recipes import build, ppo
from torchrl_explore.recipes.cli import main
from torchrl_explore.recipes.run.folder import RunFolder
from torchrl_explore.recipes.settings import AgentSettings, Settings
from torchrl_explore.recipes.settings.source import texts_from
from torchrl_explore.spaces import Spaces

SOURCE = Path(ppo.__file__).read_text()
LOOP = "    for batch in run.batches(collector, **parts):\n"


def loop(run, policy=None, **parts):
    policy = policy or build.policy(run.settings, run.env)
    collector = Collector(run.envs, policy, postproc=run.postproc(), **run.collector_options)
    return run.batches(collector, policy=policy, **parts)


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Runs this text as `mine.py`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run_script(text, *more):
        Path("mine.py").write_text(text)
        monkeypatch.setattr(sys, "argv", ["mine.py", *typed(POLE), "out=run", *more])
        runpy.run_path("mine.py", run_name="__main__")

    return run_script


def test_an_edited_recipe_is_refused_and_a_comment_is_no_edit(script, tmp_path, capsys):
    main(["train", *typed(POLE), "frames=64", "out=run"])
    script(SOURCE.replace(LOOP, f"{LOOP}        # A remark.\n"), "frames=128")
    before, edited = contents(tmp_path / "run"), SOURCE.replace(LOOP, f"{LOOP}        run.record({{'x': 1}})\n")
    for frames in (128, 192):
        fails(capsys, 2, "before it was edited", script, edited, f"frames={frames}")
    assert contents(tmp_path / "run") == before
    script(edited, "out=other")
    fails(capsys, 2, "another recipe, mine.py", main, ["train", *typed(POLE), "out=other"])
    assert (RunFolder("run").read_recipe(), RunFolder("other").read_recipe()[:8]) == (None, "mine.py@")


@pytest.mark.parametrize("through", ["an import", "the bonus"])
def test_an_edit_to_the_users_other_modules_counts(script, capsys, monkeypatch, through):
    monkeypatch.delitem(sys.modules, "own_part", raising=False)
    Path("own_part.py").write_text("from torchrl_explore import RND\nclass Mine(RND): pass\nSCALE = 1\n")
    command = [SOURCE, "bonus=own_part:Mine"] if through == "the bonus" else [f"from own_part import SCALE\n{SOURCE}"]
    script(*command, "frames=64")
    Path("own_part.py").write_text(Path("own_part.py").read_text().replace("= 1", "= 2"))
    fails(capsys, 2, "edited", script, *command)


def test_a_recipe_that_failed_at_once_can_be_mended(script):
    with pytest.raises(ZeroDivisionError):
        script(SOURCE.replace(LOOP, f"{LOOP}        1 / 0\n"))
    script(SOURCE)
    assert RunFolder("run").read_summary()["frames"] == 192


def test_a_packaged_recipe_goes_on_with_the_run_of_another_release_only(tmp_path):
    recipes.train(**POLE | {"frames": 64}, out=tmp_path)
    config, recipe = tmp_path / "config.yaml", RunFolder(tmp_path).read_record().recipe
    config.write_text(config.read_text().replace(recipe.digest, "other"))
    with pytest.raises(SettingError, match="edited"):
        recipes.train(**POLE, out=tmp_path)
    config.write_text(config.read_text().replace(f"packaged_in: {recipe.packaged_in}", "packaged_in: 0.0.1"))
    assert recipes.train(**POLE, out=tmp_path).summary["frames"] == 192


def scaled(run, scale):
    for _ in loop(run):
        run.record({"scale": scale})


def in_a_notebook(scale):
    cells = {"scaled": scaled, "__name__": "cells"}
    exec(f"def helper(run): scaled(run, {scale})\ndef recipe(run): helper(run)", cells)
    return cells["recipe"]


@pytest.mark.parametrize(
    "make",
    [lambda scale: functools.partial(scaled, scale=scale), lambda scale: lambda run: scaled(run, scale), in_a_notebook],
)
def test_functions_that_differ_outside_any_file_are_told_apart(tmp_path, make):
    for frames in (64, 128):
        recipes.train(**POLE | {"frames": frames}, recipe=make(1), out=tmp_path)
    with pytest.raises(SettingError, match="edited"):
        recipes.train(**POLE, recipe=make(2), out=tmp_path)


class OwnAgent(AgentSettings):
    dropout: float = 0.0


class Own(Settings):
    algorithm: Literal["guess"] = "guess"
    temperature: float = 1.0
    shape: tuple[int, int] = (1, 2)
    agent: OwnAgent = OwnAgent()


def test_a_recipe_has_settings_of_its_own_and_its_folder_opens_without_them(tmp_path, capsys):
    def recipe(run):
        scaled(run, run.settings.temperature + run.settings.agent.dropout)

    settings = POLE | {"recipe": recipe, "schema": Own, "out": tmp_path, "agent.dropout": 0.5}
    recipes.train(**settings | {"frames": 64}, temperature=2)
    result = recipes.train(**settings, temperature=2)
    assert result.metrics["scale"] == [2.5] * 3
    for wrong, words in [({"temperature": 3}, "different run"), ({"temprature": 2}, "did you mean temperature")]:
        with pytest.raises(SettingError, match=words):
            recipes.train(**settings, **wrong)
    own = {"algorithm": "guess", "temperature": 2, "shape": [1, 2], "agent.dropout": 0.5}
    assert RunFolder(tmp_path).read_config()[0].model_extra == own
    main(["evaluate", str(tmp_path)])
    assert json.loads(capsys.readouterr().out)["eval_return"] == result.summary["eval_return"]
    main(["report", str(tmp_path)])
    assert weights(load_policy(tmp_path)).equal(weights(result.policy))


def test_a_script_takes_its_own_settings_from_the_command_line(script):
    own = "class Mine(Settings):\n    temperature: float = 1.0\n\ncli.run_recipe(train, 'lr=0.5', schema=Mine)\n"
    script(SOURCE[: SOURCE.index("if __name__")] + own, "temperature=1e-2")
    settings = RunFolder("run").read_config()[0]
    assert (settings.temperature, settings.lr) == (0.01, 0.5)


def leaving(run, how):
    for _ in loop(run):
        run.parts["policy"].policy_head.bias.data.fill_(run.frames)
        if run.frames >= 128:
            if how == "raise":
                raise ZeroDivisionError
            break


def test_a_break_saves_and_evaluates_and_only_more_frames_go_on(tmp_path):
    settings = POLE | {"recipe": functools.partial(leaving, how="break"), "out": tmp_path, "log_every": 1000}
    result = recipes.train(**settings)
    assert (result.summary["ended_by"], result.summary["eval_episodes"]) == ("recipe", 2)
    assert result.metrics["frames"] == [128]
    assert load_policy(tmp_path).policy_head.bias.eq(128).all()
    assert RunFolder(tmp_path).is_finished(RunFolder(tmp_path).read_config()[0])
    assert recipes.train(**settings).summary == result.summary
    assert recipes.train(**settings | {"frames": 500}).summary["frames"] == 192


def test_an_exception_saves_nothing_of_its_batch_and_frees_the_folder(tmp_path):
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            recipes.train(**POLE, recipe=functools.partial(leaving, how="raise"), checkpoint_seconds=0, out=tmp_path)
    assert len(checkpoint_paths(tmp_path)) == 1
    assert load_policy(tmp_path).policy_head.bias.eq(64).all()
    assert not (tmp_path / "summary.json").exists()


def test_any_kind_of_number_is_recorded(tmp_path):
    values = {"float": 0.5, "int": 2, "bool": True, "numpy": np.float32(3), "array": np.array([1, 3])}
    values |= {"graph": torch.ones(2, requires_grad=True) * 4}

    def recipe(run):
        for _ in loop(run):
            run.record(values)
            run.record({"int": 3.0})
            for bad in ({"frames": 1}, {"name": "text"}):
                with pytest.raises(SettingError, match=next(iter(bad))):
                    run.record(bad)

    columns = recipes.train(**POLE, recipe=recipe, out=tmp_path).metrics
    assert [columns[name][-1] for name in values] == [0.5, 2.5, 1, 3, 2, 4]


def test_a_part_that_could_not_be_loaded_back_is_refused_when_it_is_saved(tmp_path):
    class Part:
        def state_dict(self):
            return {"table": np.zeros(3)}

    with pytest.raises(SettingError, match="plain data only, not numpy"):
        recipes.train(**POLE, recipe=lambda run: list(loop(run, part=Part())), out=tmp_path)


def own_network(activation=nn.Tanh):
    layers = TensorDictModule(
        nn.Sequential(nn.Linear(4, 8), activation(), nn.Linear(8, 2)), ["observation"], ["logits"]
    )
    return TensorDictSequential(layers, TensorDictModule(lambda logits: logits.argmax(-1), ["logits"], ["action"]))


def test_a_network_of_ones_own_loads_into_that_network_only(tmp_path, capsys):
    for frames in (64, 128):
        result = recipes.train(
            **POLE | {"frames": frames}, recipe=lambda run: list(loop(run, own_network())), out=tmp_path
        )
    assert weights(load_policy(tmp_path, into=own_network())).equal(weights(result.policy))
    with pytest.raises(SettingError, match="into=network"):
        load_policy(tmp_path)
    with pytest.raises(SettingError, match="Tanh"):
        load_policy(tmp_path, "best", into=own_network(nn.ReLU))
    fails(capsys, 2, "recipe's own", main, ["evaluate", str(tmp_path)])


def swap_activation(policy):
    (parent, name), *_ = [
        (module, name)
        for module in policy.modules()
        for name, child in module.named_children()
        if type(child) is nn.ReLU
    ]
    setattr(parent, name, nn.Tanh())


@pytest.mark.parametrize(
    "change",
    [
        swap_activation,
        lambda policy: setattr(policy, "__class__", type("Mine", (type(policy),), {})),
        lambda policy: setattr(policy.policy_head, "forward", lambda hidden: hidden[..., :2]),
        lambda policy: policy.policy_head.register_forward_hook(lambda module, inputs, output: -output),
        lambda policy: setattr(next(m for m in policy.modules() if isinstance(m, nn.LayerNorm)), "eps", 1.0),
    ],
)
def test_a_stock_policy_is_rebuilt_only_while_nobody_has_changed_it(tmp_path, change):
    env, path = make_env("CartPole-v1", 2), tmp_path / "policy.pt"
    options = {"architecture": "fast", "hidden": [5], "layer_norm": True, "recurrent_size": 0, "value_momentum": None}
    policy, step = make_policy(Spaces.from_env(env), **options), env.reset()
    save_policy(policy, path)
    assert load_policy(path)(step.clone())["logits"].equal(policy(step.clone())["logits"])
    change(policy)
    save_policy(policy, path)
    with pytest.raises(SettingError, match="into=network"):
        load_policy(path)


def test_evaluation_sees_through_a_recipes_own_transforms_and_leaves_rewards_as_they_are(tmp_path, capsys):
    def recipe(run):
        run.env.append_transform(CatFrames(3, dim=-1, in_keys=["observation"]))
        run.env.append_transform(RewardScaling(0, 10))
        ppo.train(run)

    for frames in (64, 128):
        summary = recipes.train(**POLE | {"frames": frames}, recipe=recipe, out=tmp_path).summary
    assert summary["eval_return"] == summary["eval_episode_length"]
    fails(capsys, 2, "added CatFrames", main, ["evaluate", str(tmp_path)])


@pytest.mark.parametrize("installed", [False, True])
def test_the_packages_beside_an_installed_recipe_are_not_its_code(tmp_path, installed):
    (tmp_path / "mine").mkdir()
    files = {"mine/__init__": "", "mine/recipe": "import other, mine.part", "mine/part": "a = 1", "other": "b = 2"}
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    if installed:
        (tmp_path / "other-1.0.dist-info").mkdir()
    texts = texts_from(tmp_path / "mine" / "recipe.py")
    assert "a = 1" in texts and ("b = 2" in texts) != installed
