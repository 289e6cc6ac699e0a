"""Looks ids up in Gymnasium's registry and builds them, with errors that name the id or option at fault."""

import dataclasses
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import gymnasium as gym
import torch
from gymnasium.envs import registration

from torchrl_explore.errors import SettingError, require

# Names that are also the run's own settings, and are easily put under `env_options` by mistake.
RUN_SETTINGS = ("seed", "device", "backend", "num_envs")
FACTORY_ID = "factory"
CRAFTER = "torchrl_explore.envs.crafter:Crafter"
DOOM = "torchrl_explore.envs.doom:Doom"
DOOM_SCENARIOS = {
    "Basic": "basic",
    "DeadlyCorridor": "deadly_corridor",
    "DefendCenter": "defend_the_center",
    "DefendLine": "defend_the_line",
    "HealthGathering": "health_gathering",
    "HealthGatheringSupreme": "health_gathering_supreme",
    "MyWayHome": "my_way_home",
    "PredictPosition": "predict_position",
    "TakeCover": "take_cover",
}
# Ids that work without being registered, with their classes and options. Crafter registers with the old `gym` only.
NAMED_IDS: dict[str, tuple[str, dict[str, Any]]] = {
    "crafter": (CRAFTER, {"reward": True}),
    "CrafterReward-v1": (CRAFTER, {"reward": True}),
    "CrafterNoReward-v1": (CRAFTER, {"reward": False}),
    **{f"Vizdoom{name}-v1": (DOOM, {"scenario": file}) for name, file in DOOM_SCENARIOS.items()},
}


class Factory(str):
    """The name of a function that makes envs. It stands wherever an id does, and is not registered."""

    make: Callable[..., gym.Env]

    @classmethod
    def of(cls, make: Any) -> Self:
        require(
            callable(make) and not isinstance(make, torch.nn.Module),
            f"an env is given by its id or by a function that makes one, not as a {type(make).__name__}",
        )
        factory = cls(f"{getattr(make, '__name__', type(make).__name__)}()")
        factory.make = make
        return factory

    def spec(self) -> registration.EnvSpec:
        return registration.EnvSpec(FACTORY_ID, self.make)


@contextmanager
def making(env_id: str, *errors: type[Exception], what: str = "make env") -> Iterator[None]:
    """Turns what a missing package or a bad option raises into a `SettingError`."""
    expected: tuple[type[Exception], ...] = (gym.error.Error, ImportError, TypeError, *errors)
    try:
        yield
    except SettingError:
        raise
    except expected as error:
        cause = re.split(r"\n| was raised from the environment creator| The following argument types", str(error))[0]
        misplaced = [name for name in RUN_SETTINGS if f"unexpected keyword argument '{name}'" in cause]
        remedy = f"; set {misplaced[0]}= outside env_options" if misplaced else ""
        raise SettingError(f"cannot {what} '{env_id}': {cause or type(error).__name__}{remedy}") from error


def find_spec(env_id: str) -> registration.EnvSpec | None:
    """Imports the module of a `module:Id`. An id without a version means its newest."""
    if isinstance(env_id, Factory):
        return env_id.spec()
    if env_id in NAMED_IDS and env_id not in gym.registry:
        entry_point, options = NAMED_IDS[env_id]
        return registration.EnvSpec(env_id, entry_point, kwargs=dict(options))
    module, _, name = env_id.rpartition(":")
    with making(env_id, ValueError):
        if module:
            importlib.import_module(module)
        versions = [spec for spec in gym.registry.values() if spec.id.rpartition("-v")[0] == name]
        return gym.registry.get(name) or max(versions, key=lambda spec: spec.version or 0, default=None)


def creator(spec: registration.EnvSpec) -> Any:
    """The class or function that builds the env."""
    with making(spec.id, AttributeError, ValueError):
        entry = spec.entry_point
        return entry if callable(entry) else registration.load_env_creator(str(entry))


def constructor_options(spec: registration.EnvSpec) -> list[str]:
    """The parameters that the env's class and its bases name."""
    maker = creator(spec)
    functions = [base.__init__ for base in getattr(maker, "__mro__", ())] or [maker]
    parameters = [each for function in functions for each in inspect.signature(function).parameters.values()]
    named = [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return [name for name in named if name != "self"]


def make_single(spec: registration.EnvSpec, options: dict[str, Any]) -> gym.Env:
    """`gymnasium.make`. The options travel in the spec, where even one named `id` reaches the env."""
    options = dict(options)
    limit = options.pop("max_episode_steps", None)
    options.pop("disable_env_checker", None)
    with making(spec.id, *((ValueError, AssertionError, LookupError) if options or limit is not None else ())):
        if spec.id == FACTORY_ID:
            env = creator(spec)(**options)
            require(isinstance(env, gym.Env), f"the env factory must return one gymnasium.Env, not {type(env)}")
            return env if limit is None else gym.wrappers.TimeLimit(env, limit)
        spec = dataclasses.replace(spec, kwargs=spec.kwargs | options)
        return gym.make(spec, limit, disable_env_checker=True)


def is_minigrid_level(spec: registration.EnvSpec) -> bool:
    maker = creator(spec)
    if inspect.isclass(maker) or ("minigrid" not in sys.modules and spec.id != FACTORY_ID):
        return inspect.isclass(maker) and is_level_class(maker)
    try:
        env = make_single(spec, {})
    except Exception:  # It needs options. If it is broken, building it with them will say so.
        return False
    env.close()
    return is_level_class(type(env.unwrapped))


def is_level_class(cls: type) -> bool:
    return "minigrid" in sys.modules and issubclass(cls, importlib.import_module("minigrid.minigrid_env").MiniGridEnv)


def require_separate(copies: list[gym.Env]) -> None:
    separate = len({id(copy.unwrapped) for copy in copies}) == len(copies)
    require(separate, "the env factory must build a new env at each call, and it returned one twice")
