"""Settings that a run would ignore. Giving one is a mistake, unless another run of the same sweep reads it."""

import re
from collections.abc import Iterable, Iterator

from torchrl_explore.envs.families import env_family
from torchrl_explore.errors import SettingError
from torchrl_explore.recipes.settings import TV_NOISES, Settings
from torchrl_explore.recipes.settings.keys import Flat, known_keys
from torchrl_explore.recipes.settings.source import RECIPES, Script, recipe_texts

ON_POLICY = (
    "epochs",
    "imitation",
    "gae_lambda",
    "entropy_coeff",
    "critic_coeff",
    "bonus.episodic",
    "agent.value_momentum",
    "agent.separate_critic",
)
NOISES_THAT_READ = {
    "trigger": (*TV_NOISES, "on_demand"),
    "patch_size": ("patch",),
    "sticky_probability": ("sticky",),
    "sigma": ("gaussian",),
    "relative_sigma": ("gaussian",),
    "pixel_probability": ("pixels",),
    "density": ("pixels", "on_demand"),
    "entries": ("white", "drift"),
    "side": ("white", "clock", "drift"),
    "scale": ("white", "clock", "drift"),
}


def ignored_noise_keys(settings: Settings) -> Iterator[tuple[str, str]]:
    present = {*settings.noise.name, *(settings.eval.noise or ())}
    for name, kinds in NOISES_THAT_READ.items():
        if present.isdisjoint(kinds):
            yield f"noise.{name}", f"without noise={' or '.join(kinds)}"


def ignored_keys(settings: Settings) -> Iterator[tuple[str, str]]:
    """Each key or whole section that the packaged recipes would not read, and why."""
    yield from ignored_noise_keys(settings)
    bonus, under = settings.bonus, f"under algorithm={settings.algorithm}"
    yield from ((section, under) for section in RECIPES if section != settings.algorithm)
    if settings.replay:
        yield from ((key, under) for key in ON_POLICY)
        if bonus.normalize not in ("centered", "return_std"):
            yield "bonus.discount", f"{under}, except through bonus.normalize=centered or return_std"
    if not settings.agent.recurrent_size:
        yield "agent.sequence_length", "without agent.recurrent_size"
    if not settings.imitation.weight:
        yield from ((f"imitation.{key}", "without imitation.weight") for key in ("horizon", "capacity", "rows"))
    if settings.balance == "fixed":
        yield "bonus.yielding", "under balance=fixed"
    if bonus.schedule == "constant":
        yield "bonus.decay_frames", "under bonus.schedule=constant"
    if bonus.normalize in ("none", "min_max"):
        yield "bonus.normalize_momentum", f"under bonus.normalize={bonus.normalize}"
    if settings.life_loss_terminal and env_family(settings.env) != "atari":
        yield "life_loss_terminal", "outside Atari"


def unused(keys: Iterable[str], settings: Settings, script: Script = None) -> dict[str, str]:
    """Those of `keys` that the run would ignore, each with the reason. A user's recipe may read any that it names."""
    code = "\n".join(recipe_texts(script))
    ignored = {key: why for key, why in ignored_keys(settings) if not re.search(rf"settings\.{key}\b", code)}
    found = {key: ignored.get(key) or ignored.get(key.partition(".")[0]) for key in keys}
    return {key: why for key, why in found.items() if why}


def deliberate(given: Flat) -> list[str]:
    """The keys that the user chose. Settings that name most keys are a run's `config.yaml` or a `--dry-run`'s."""
    return [] if len(given) > len(known_keys()) / 2 else list(given)


def refuse(reasons: dict[str, str]) -> None:
    for key, why in reasons.items():
        raise SettingError(f"{key} has no effect {why}: leave it out")


def drop_unused(runs: list[tuple[Flat, Settings]], script: Script = None, *, strict: bool = True) -> list[Flat | None]:
    """What each run of a sweep is given, without the keys that it ignores. None where that repeats an earlier run.

    Args:
        strict: refuse a key that every run ignores.
    """
    ignored = [unused(given, settings, script) for given, settings in runs]
    kept = [{key: given[key] for key in given if key not in why} for (given, _), why in zip(runs, ignored, strict=True)]
    read = set().union(*kept)
    for (given, _), why in zip(runs, ignored, strict=True):
        refuse({key: why[key] for key in deliberate(given) if strict and key not in read})
    first: dict[str, Flat] = {}
    return [
        given if first.setdefault(repr(sorted((given | {"out": None}).items())), given) is given else None
        for given in kept
    ]
