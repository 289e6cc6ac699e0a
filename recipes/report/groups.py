"""Runs gathered into groups that differ only in their seed, each named by what sets it apart."""

import collections
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from torchrl_explore.recipes.report.results import Result, leave_out
from torchrl_explore.recipes.settings import Settings
from torchrl_explore.recipes.settings.keys import Flat, comparable, defining, differing, flatten

# A run may change these as it goes, but its figures depend on them.
PROTOCOL = ("frames", "stop_return", "eval")


@dataclass
class Group:
    settings: Flat
    runs: list[Result]
    task: str = ""
    method: str = ""

    @property
    def bonus(self) -> str:
        return self.settings["bonus.name"]


def split[Item](items: Iterable[Item], key: Callable[[Item], Any]) -> list[list[Item]]:
    parts = collections.defaultdict(list)
    for item in items:
        parts[comparable(key(item))].append(item)
    return list(parts.values())


def compared_settings(run: Result) -> Flat:
    """All that a run's figures depend on, besides its seed."""
    flat = flatten(run.settings.model_dump(exclude={"seed", "map"}))
    protocol = {key: value for key, value in flat.items() if key.split(".")[0] in PROTOCOL}
    compared = defining(flat) | protocol | {"recipe": run.recipe}
    return {key: value for key, value in compared.items() if value is not None}


def group_results(results: list[Result]) -> list[Group]:
    groups = []
    for runs in split(results, compared_settings):
        settings = compared_settings(runs[0])
        # Seeds may be shared out among devices. Where one seed ran on two, the devices are what is compared.
        if any(len({run.settings.device for run in twins}) > 1 for twins in split(runs, lambda r: r.settings.seed)):
            for part in split(runs, lambda run: run.settings.device):
                groups.append(Group(settings | {"device": part[0].settings.device}, once_each(part)))
        else:
            groups.append(Group(settings, once_each(runs)))
    for peers in split(groups, lambda group: group.settings["env"]):
        name_tasks(peers)
    for peers in split(groups, lambda group: group.task):
        name_methods(peers, groups)
    return sorted(groups, key=lambda group: (group.task, group.method))


def once_each(runs: list[Result]) -> list[Result]:
    """For each seed, the run that got furthest."""
    kept = []
    for twins in split(runs, lambda run: run.settings.seed):
        best, *others = sorted(twins, key=lambda run: (run.summary is None, -run.last("frames")))
        kept.append(best)
        for other in others:
            leave_out(other.path, f"it repeats the settings and seed of '{best.path}'")
    return sorted(kept, key=lambda run: run.settings.seed)


def name_tasks(on_one_env: list[Group]) -> None:
    for peers in split(on_one_env, lambda group: group.settings["noise.name"]):
        noise = "+".join(peers[0].settings["noise.name"])
        strengths = [key for key in differences(peers) if noise and key.startswith("noise.")]
        for group in peers:
            keys = [*strengths, *(key for key in group.settings if key.startswith("env_options."))]
            group.task = ", ".join([group.settings["env"], noise or "no noise", *describe(group.settings, keys)])


def name_methods(on_one_task: list[Group], everywhere: list[Group]) -> None:
    """By what the users typed, where that is enough: it is far shorter than all that it implies."""
    shared = [key for key in differences(on_one_task) if not key.startswith("bonus.")]
    shared = [key for key in shared if was_typed(key, on_one_task) or key.startswith("eval.") or key == "recipe"]
    for rivals in split(on_one_task, lambda group: group.bonus):
        kin = [group for group in everywhere if group.bonus == rivals[0].bonus]
        keys = [key for key in differences(kin) if key.startswith("bonus.") and was_typed(key, kin)] + shared
        apart = [key for key in differences(rivals) if key not in keys]
        for more in ([key for key in apart if key in (*PROTOCOL, "device")], apart):
            if len({tuple(describe(group.settings, keys)) for group in rivals}) < len(rivals):
                keys = list(dict.fromkeys(keys + more))
        for group in rivals:
            group.method = " ".join([group.bonus, *describe(group.settings, keys)])
        for _, *alike in split(rivals, lambda group: group.method):  # Values that print alike, such as 1 and '1'.
            for number, group in enumerate(alike, 2):
                group.method += f" ({number})"


def differences(groups: list[Group]) -> list[str]:
    return differing([group.settings for group in groups])


def was_typed(key: str, groups: list[Group]) -> bool:
    return any(key in run.given for group in groups for run in group.runs)


def describe(settings: Flat, keys: Iterable[str]) -> list[str]:
    def short(key: str) -> str:
        name = key.removeprefix("bonus.").removeprefix("env_options.")
        return key if name in Settings.model_fields else name

    return [f"{short(key)}={as_typed(settings[key])}" for key in keys if key in settings]


def as_typed(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(as_typed, value))}]"
    if isinstance(value, float):
        return f"{value:.12g}"
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
