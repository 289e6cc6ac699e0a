"""The papers' experiments and the hardest tasks as named sweeps, one file each in `configs/study`."""

import importlib.resources
import itertools
from typing import Any

from torchrl_explore.envs.families import env_family
from torchrl_explore.errors import require_choice
from torchrl_explore.recipes.settings.arguments import parse, require_few, split_launcher
from torchrl_explore.recipes.settings.compose import compose
from torchrl_explore.recipes.settings.files import packaged
from torchrl_explore.recipes.settings.keys import Flat, flatten

SMOKE = {
    "frames": 32,
    "num_envs": 2,
    "rollout_length": 8,
    "minibatch_size": 16,
    "eval.episodes": 1,
    "stop_return": None,
}
# Rough agent steps a second on one CPU core, for stating a cost.
SPEEDS = {
    ("minigrid", "fast"): 15_000,
    ("minigrid", "paper"): 2_500,
    ("maze", "fast"): 12_000,
    ("maze", "paper"): 100,
    ("atari", "fast"): 500,
    ("atari", "paper"): 100,
    ("gymnasium", "fast"): 10_000,
}


def names() -> list[str]:
    folder = importlib.resources.files("torchrl_explore.recipes.configs") / "study"
    return sorted(file.name.removesuffix(".yaml") for file in folder.iterdir() if file.name.endswith(".yaml"))


def expand(name: str, arguments: list[str], smoke: bool = False) -> list[Flat]:
    """The study's runs. An argument that names an axis of its grid replaces that axis.

    A value of an axis may be a mapping of several settings, which is how a study sets options for one bonus.
    """
    require_choice("study", name, names())
    study, overrides = packaged(f"study/{name}"), parse(arguments, sweep=True)
    grid: dict[str, list[Any]] = study["grid"]
    axes = [
        [flatten(value if isinstance(value, dict) else {key: value}) for value in values]
        for key, values in grid.items()
        if {"bonus": "bonus.name", "noise": "noise.name"}.get(key, key) not in overrides[0]
    ]
    if smoke:  # Every value of every axis at least once, not every combination.
        points = [[axis[index % len(axis)] for axis in axes] for index in range(max(map(len, axes), default=1))]
    else:
        points = list(map(list, itertools.product(*axes)))
    require_few(len(points) * len(overrides))
    base = {"out": f"runs/{name}{'_smoke' * smoke}"} | flatten(study["settings"])
    runs = [base | {key: value for part in point for key, value in part.items()} for point in points]
    return [run | (smoke_size(run | override) if smoke else {}) | override for run in runs for override in overrides]


def smoke_size(run: Flat) -> Flat:
    limit = "max_episode_steps" if env_family(run["env"]) == "gymnasium" else "max_steps"
    return SMOKE | {f"env_options.{limit}": 12}


def cost(runs: list[Flat]) -> str:
    settings = [compose(given) for given in runs]
    hours = sum(run.frames / SPEEDS[env_family(run.env), run.preset] for run in settings) / 3600
    return f"{len(runs)} runs, {sum(run.frames for run in settings):,} frames, roughly {hours:,.1f} CPU core hours"


def listing() -> str:
    return "\n".join(f"{name}: {packaged(f'study/{name}')['about']}\n    {cost(expand(name, []))}" for name in names())


def run_study(name: str, arguments: list[str], *, smoke: bool, dry_run: bool) -> None:
    own, launcher = split_launcher(arguments)
    runs = expand(name, own, smoke)
    print(f"{name}: {cost(runs)}", flush=True)
    from torchrl_explore.recipes.sweep.launch import sweep

    sweep(runs, launcher, dry_run=dry_run, strict=False)
