"""Turns settings into envs, policies and bonuses."""

import contextlib
import functools
import inspect
import operator
import re
from collections.abc import Iterable, Iterator
from typing import Any

import pydantic
import torch
from tensordict import NestedKey
from tensordict.nn import TensorDictModuleBase
from torchrl.data import Composite
from torchrl.envs import EnvBase, TransformedEnv

from torchrl_explore.agents.policies import make_policy
from torchrl_explore.bonuses.base import Bonus
from torchrl_explore.bonuses.registry import bonus_class
from torchrl_explore.envs.factory import make_env
from torchrl_explore.envs.families import load_family
from torchrl_explore.errors import SettingError, require, require_choice
from torchrl_explore.precision import set_precision
from torchrl_explore.recipes.seeding import seeded_generators
from torchrl_explore.recipes.settings import AgentSettings, BonusSettings, NoiseSettings, Settings, Whole
from torchrl_explore.recipes.settings.compose import explain
from torchrl_explore.recipes.settings.factories import env_source
from torchrl_explore.spaces import Spaces
from torchrl_explore.state import derive_seed
from torchrl_explore.transforms.by_name import append_noise
from torchrl_explore.transforms.normalize_bonus import NormalizeBonus
from torchrl_explore.transforms.placement import key_parts

# The independent random streams of a run.
TRAINING, EVALUATION, WEIGHTS, BONUS = range(4)
LENIENT_TYPES: dict[Any, Any] = {int: Whole, int | None: Whole | None, inspect.Parameter.empty: Any}
NOT_SETTABLE = {"seed", "belief"}  # Options of `from_env` that the recipe itself gives.


def device(settings: Settings) -> torch.device:
    if settings.device == "auto":
        return torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
    require(
        re.fullmatch(r"cpu|cuda(:\d+)?", settings.device),
        f"device must be auto, cpu, cuda or cuda:N, not '{settings.device}'",
    )
    if settings.device == "cpu":
        return torch.device("cpu")
    chosen = torch.device("cuda", torch.device(settings.device).index or 0)
    count = torch.cuda.device_count()
    require(chosen.index < count, f"device={settings.device}, but torch finds {count} CUDA devices")
    return chosen


def env(
    settings: Settings,
    num_envs: int,
    seed: int,
    on: torch.device,
    kinds: list[str] | None = None,
    *,
    saved: Spaces | None = None,
) -> TransformedEnv:
    """The run's env with its noise, or with other `kinds`. A TV's remote stays, so that the policy still fits.

    Args:
        saved: the spaces of weights that will be loaded. Networks then read the observations as those were trained to.
    """
    noise, options = settings.noise, dict(settings.env_options)
    source = env_source(settings.env)
    appended = list(noise.name if kinds is None else kinds)
    with seeded_generators(0):  # What a user's module draws as it is imported is the same in every process.
        family = load_family(source)
    if "brownian" in appended:
        appended.remove("brownian")
        options["brownian"] = True
    if "sticky" in appended and family == "atari":
        require(
            "sticky_probability" not in options, "set noise.sticky_probability, not env_options.sticky_probability too"
        )
        appended.remove("sticky")
        options["sticky_probability"] = noise.sticky_probability
    if settings.coverage_frames or settings.map == "position":
        options["positions"] = True
    made = make_env(source, num_envs, seed=seed, backend=settings.backend, device=on, env_options=options)
    strengths = noise.model_dump(include=NoiseSettings.model_fields.keys() - {"name"})
    made = append_noise(made, appended, seed=seed, unplugged=noise.name, **strengths)
    if saved and "observation_layout" not in options and shapes(saved) == shapes(Spaces.from_env(made)):
        saved.impose_layouts(made)
    return made


@contextlib.contextmanager
def closing(env: EnvBase) -> Iterator[EnvBase]:
    try:
        yield env
    finally:
        env.close(raise_if_closed=False)


def shapes(spaces: Spaces) -> dict[NestedKey, list[int]]:
    return {key: list(space.shape) for key, space in spaces.observations.items()}


def describe(spaces: Spaces) -> str:
    """What two envs must share for one policy to run on both."""
    return f"{spaces.action.size} {'' if spaces.action.discrete else 'continuous '}actions and {shapes(spaces)}"


def policy_settings(settings: Settings) -> dict[str, Any]:
    """The arguments of `make_policy`, besides the spaces."""
    arguments = settings.agent.model_dump(
        include=AgentSettings.model_fields.keys() - {"sequence_length", "share_belief"}
    )
    if settings.algorithm == "dqn":
        dqn = settings.dqn
        require(dqn.epsilon_end <= dqn.epsilon_start, "dqn.epsilon_end must not exceed dqn.epsilon_start")
        schedule = {
            "eps_init": dqn.epsilon_start,
            "eps_end": dqn.epsilon_end,
            "annealing_num_steps": dqn.epsilon_frames,
        }
        arguments["epsilon_greedy"] = schedule
    if settings.algorithm == "sac":
        arguments["soft"] = True
    return arguments


def policy(settings: Settings, env: EnvBase) -> TensorDictModuleBase:
    made = make_policy(Spaces.from_env(env), **policy_settings(settings)).to(env.device)
    set_precision(made, settings.precision)
    return made


def bonus_parts(settings: BonusSettings) -> list[tuple[str, type[Bonus]]]:
    names = re.split(r"[+*]", settings.name)
    require(len(names) <= 2, f"bonus={settings.name}: combine two bonuses at most")
    return [(name, bonus_class(name)) for name in names]


def bonus_options(settings: Settings) -> dict[str, Any]:
    """The options given to the bonus, converted to their types. A single bonus's defaults are filled in too.

    Those for one part of a combination alone lie under its name.
    """
    parts, given = bonus_parts(settings.bonus), dict(settings.bonus.model_extra or {})
    hidden = NOT_SETTABLE | (set() if settings.replay else {"minibatch_size"})
    known = {name: {key: option for key, option in cls.options().items() if key not in hidden} for name, cls in parts}
    shared = {key: option for own in known.values() for key, option in own.items()}
    options: dict[str, Any]
    if len(parts) == 1:
        plain = (bool, int, float, str, type(None))
        options = {key: option.default for key, option in shared.items() if isinstance(option.default, plain)}
    else:
        apart = [name for name in known if isinstance(given.get(name), dict)]
        options = {name: typed_options(given.pop(name), known[name], f"bonus.{name}") for name in apart}
    options |= typed_options(given, shared, "bonus", type(settings.bonus).model_fields)
    return dict(sorted(options.items()))


def typed_options(
    given: dict[str, Any], known: dict[str, inspect.Parameter], section: str, others: Iterable[str] = ()
) -> dict[str, Any]:
    """`others` are the section's further keys, which a misspelt one may have meant."""
    options = {}
    for name, value in given.items():
        require_choice("setting", f"{section}.{name}", [f"{section}.{other}" for other in (*known, *others)])
        annotation = LENIENT_TYPES.get(known[name].annotation, known[name].annotation)
        try:
            options[name] = pydantic.TypeAdapter(annotation).validate_python(value)
        except pydantic.ValidationError as error:
            raise SettingError(f"{section}.{name}={value}: {explain(error, {})}") from None
    return options


def bonus_keys(names: list[str], env: EnvBase) -> list[NestedKey]:
    """Entries of a dict observation, as keys of a step. A dot reaches into a nested dict."""
    spec = env.observation_spec["observation"]
    require(
        isinstance(spec, Composite), "bonus.keys chooses entries of a dict observation, and this env shows one array"
    )
    known = {".".join(key_parts(key)): key for key in spec.keys(True)}
    for name in names:
        require_choice("entry of bonus.keys", name, sorted(known))
    return [("observation", *key_parts(known[name])) for name in names]


def bonus(settings: Settings, env: EnvBase, agent: TensorDictModuleBase | None = None) -> Bonus:
    options, parts = bonus_options(settings), []
    classes = bonus_parts(settings.bonus)
    if settings.agent.share_belief and agent is not None:
        sharers = any("belief" in cls.options() for _, cls in classes)
        require(sharers, f"agent.share_belief needs a bonus with a belief, and {settings.bonus.name} has none")
        options["belief"] = agent.belief
    keys = bonus_keys(settings.bonus.keys, env) if settings.bonus.keys else None
    for index, (part, cls) in enumerate(classes):
        own = {name: value for name, value in options.items() if name in cls.options()} | options.get(part, {})
        parts.append(cls.from_env(env, seed=derive_seed(settings.seed, BONUS, index), in_keys=keys, **own))
    made = functools.reduce(operator.mul if "*" in settings.bonus.name else operator.add, parts)
    fits = settings.replay or made.epochs <= settings.epochs
    require(fits, f"bonus.epochs ({made.epochs}) must not exceed epochs ({settings.epochs}): they share minibatches")
    set_precision(made, settings.precision, learning_only=True)
    return made if agent is None else made.share_with(agent)


def normalizer(settings: Settings, on: torch.device) -> NormalizeBonus:
    own = settings.bonus
    return NormalizeBonus(
        own.normalize, gamma=own.discount, momentum=own.normalize_momentum, reward_free=not settings.extrinsic_weight
    ).to(on)
