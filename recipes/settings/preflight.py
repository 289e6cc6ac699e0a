"""Finds what would stop a run by building it with one env and stepping that, before anything is written."""

import contextlib
import importlib.util
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import nn
from torchrl.envs import EnvBase

from torchrl_explore.agents.policies import read_policy
from torchrl_explore.bonuses.base import Bonus
from torchrl_explore.checkpoints import checkpoint_paths, load_checkpoint
from torchrl_explore.errors import SettingError, require
from torchrl_explore.recipes import build
from torchrl_explore.recipes.seeding import seeded_generators
from torchrl_explore.recipes.settings import AgentSettings, Settings
from torchrl_explore.recipes.settings.compose import validate
from torchrl_explore.recipes.settings.keys import flatten
from torchrl_explore.recipes.settings.request import Request
from torchrl_explore.spaces import Spaces
from torchrl_explore.transforms.visit_map import map_axes

ROLLOUT_COPIES = 3  # As collected, stacked, and in the replay buffer.
WEIGHT_COPIES = 4  # With its gradient and Adam's two moments.
STEP_OVERHEAD = 256  # Bytes of values, log-probabilities and the like.
MOST_WEIGHT_TENSORS = 10_000
TRIAL_STEPS = 32
CPU = torch.device("cpu")


def check_new(request: Request, *, on_cpu: bool = False) -> tuple[Settings, dict[str, Any] | None]:
    """`check` for a run that has not begun. Also returns the checkpoint of its `init_from`."""
    request.refuse_unused()
    settings, given, chosen = request.settings, request.given, request.chosen
    if settings.init_from is None:
        return check(settings, on_cpu=on_cpu, chosen=chosen), None
    start = load_start(settings)
    # The weights come with their layers, where the user names none.
    options = (start["policy"]["blueprint"] or {}).get("options", {})
    layers = {f"agent.{name}": value for name, value in options.items() if name in AgentSettings.model_fields}
    inherited = {key: value for key, value in layers.items() if key not in given}
    settings = validate(flatten(settings.model_dump()) | inherited, type(settings))
    return check(settings, on_cpu=on_cpu, chosen=chosen, saved=spaces_of(start)), start


def load_start(settings: Settings) -> dict[str, Any]:
    """The checkpoint of the run folder `init_from`, or the policy's file of that name."""
    source = Path(settings.init_from or "").expanduser()
    if source.is_file():
        return {"policy": read_policy(source, "last")}
    require(checkpoint_paths(source), f"init_from='{settings.init_from}' holds no checkpoint")
    return load_checkpoint(source)


def spaces_of(start: dict[str, Any] | None) -> Spaces | None:
    """Those that the weights in a checkpoint or a policy's file were trained on, where it says."""
    state = start and (start.get("spaces") or (start["policy"]["blueprint"] or {}).get("spaces"))
    return Spaces.from_state_dict(state) if state else None


def check(
    settings: Settings, *, on_cpu: bool = False, chosen: Collection[str] | None = None, saved: Spaces | None = None
) -> Settings:
    """The settings with the backend that `auto` chose and all of the bonus's options, or a `SettingError`.

    Args:
        on_cpu: check them for a CPU, because the run's own device is on another machine.
        chosen: the keys that the user gave, or None for a run that has begun, which goes on as it was set up.
        saved: the spaces of the checkpoint that the run starts from.
    """
    device = CPU if on_cpu else build.device(settings)
    resolved = settings.model_copy(deep=True)
    resolved.bonus.__pydantic_extra__ = build.bonus_options(settings)
    require_installed(settings)
    with seeded_generators(0), build.closing(build.env(settings, 1, 0, CPU, saved=saved)) as env:
        require_memory(settings, env, device)
        map_axes(env, settings.map)
        with limited_networks(device):
            policy = build.policy(settings, env)
            bonus = build.bonus(settings, env, policy)
        if chosen is not None:
            require_long_enough_batches(settings, bonus, chosen)
        with torch.no_grad():  # Not at random, which would ignore an action mask.
            env.rollout(TRIAL_STEPS, policy, break_when_any_done=False, return_contiguous=False)
        if settings.eval.noise is not None:
            with build.closing(build.env(settings, 1, 0, CPU, settings.eval.noise)) as other:
                trained, tested = (build.describe(Spaces.from_env(each)) for each in (env, other))
            require(
                trained == tested,
                f"eval.noise adds a TV remote or entries: the policy has {trained}, and would meet {tested}",
            )
        if env.base_env.backend != "torch":
            resolved.backend = env.base_env.backend
    return resolved


def require_installed(settings: Settings) -> None:
    logger = settings.logger
    require(logger is None or importlib.util.find_spec(logger), f"{logger} is not installed: pip install {logger}")
    has_ray = settings.worker_backend != "ray" or importlib.util.find_spec("ray")
    require(has_ray, "worker_backend=ray needs Ray: install this package with its 'cluster' extra")


def require_long_enough_batches(settings: Settings, bonus: Bonus, chosen: Collection[str]) -> None:
    """A preset's window may exceed the rollout, and is then the whole rollout. One that the user gives may not."""
    steps, agent = settings.rollout_length, settings.agent
    windows = {"agent": agent.sequence_length if agent.recurrent_size else 0, "bonus": bonus.sequence_length}
    for part, length in windows.items():
        require(
            length <= steps or (steps > 1 and f"{part}.sequence_length" not in chosen),
            f"the {part} learns from {length} consecutive steps ({part}.sequence_length), "
            f"but rollout_length is {steps}",
        )
    if replay := settings.replay:
        require(
            replay.return_steps <= steps or f"{settings.algorithm}.return_steps" not in chosen,
            f"{settings.algorithm}.return_steps ({replay.return_steps}) must not exceed rollout_length ({steps})",
        )
        require(
            replay.buffer_size >= settings.frames_per_batch,
            f"{settings.algorithm}.buffer_size ({replay.buffer_size}) must hold a batch of num_envs × rollout_length "
            f"({settings.frames_per_batch}) steps",
        )


def memory_limit(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total


def require_fits(what: str, size: float, device: torch.device) -> None:
    limit = memory_limit(device)
    require(
        size <= limit,
        f"{what} would need {size / 1e9:,.1f} GB, and the {device.type} has {limit / 1e9:,.1f} GB of memory",
    )


def require_memory(settings: Settings, env: EnvBase, device: torch.device) -> None:
    steps = {
        f"num_envs={settings.num_envs} × rollout_length={settings.rollout_length}": (
            ROLLOUT_COPIES * settings.frames_per_batch
        ),
        f"eval.num_envs={settings.eval.num_envs}": min(settings.eval.num_envs, settings.eval.episodes),
    }
    if replay := settings.replay:
        steps[f"{settings.algorithm}.buffer_size={replay.buffer_size}"] = replay.buffer_size
        rows = settings.minibatch_size * min(replay.return_steps, settings.rollout_length)
        steps[f"minibatch_size={settings.minibatch_size}"] = rows
    elif (imitation := settings.imitation).weight:
        steps[f"imitation.capacity={imitation.capacity}"] = imitation.capacity
        steps[f"imitation.horizon={imitation.horizon}"] = imitation.horizon * settings.num_envs
    step_bytes = env.fake_tensordict().bytes() + STEP_OVERHEAD
    for what, count in steps.items():
        require_fits(what, count * step_bytes, device)
    weights = sum(inputs * outputs for inputs, outputs in itertools.pairwise(settings.agent.hidden))
    require_fits(f"agent.hidden={settings.agent.hidden}", WEIGHT_COPIES * 4 * weights, device)


@contextlib.contextmanager
def limited_networks(device: torch.device) -> Iterator[None]:
    """Stops building at the layer that is too much, before its memory is first touched."""
    count = size = 0

    def check_weight(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        nonlocal count, size
        count, size = count + 1, size + WEIGHT_COPIES * weight.nbytes
        require(count <= MOST_WEIGHT_TENSORS, f"the networks have more than {MOST_WEIGHT_TENSORS:,} weight tensors")
        require_fits(f"the networks, with a layer of shape {list(weight.shape)},", size, device)

    with nn.modules.module.register_module_parameter_registration_hook(check_weight):
        try:
            yield
        except RuntimeError as error:
            if not any(word in str(error) for word in ("allocate", "overflow")):
                raise
            raise SettingError(f"the networks do not fit in the {memory_limit(CPU) / 1e9:,.1f} GB of memory") from error
