"""How TorchRL's `Collector` is set up, here or on workers, and the part of its state that a resumed run needs."""

import functools
import importlib
import signal
from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import nn
from torchrl.collectors import Collector
from torchrl.envs import Compose, Transform, TransformedEnv
from torchrl.weight_update import SharedMemWeightSyncScheme

from torchrl_explore.bonuses.base import Bonus
from torchrl_explore.devices import moved_by_a_collector
from torchrl_explore.envs.maze import MazeEnv
from torchrl_explore.recipes import build
from torchrl_explore.recipes.run.patience import Patience
from torchrl_explore.recipes.run.signals import STOPPING
from torchrl_explore.recipes.run.stagger import Stagger
from torchrl_explore.recipes.seeding import seed_generators
from torchrl_explore.recipes.settings import Settings
from torchrl_explore.spaces import Spaces
from torchrl_explore.state import Carrier, derive_seed
from torchrl_explore.transforms.normalize_bonus import NormalizeBonus
from torchrl_explore.transforms.placement import in_torchrl_worker

SMALL_STEP = 2**14  # Entries of all envs' observations.


class Postproc(Compose):
    """A collector with workers moves its `postproc` to the CPU before each batch. This one stays on the learner's."""

    def to(self, *args: Any, **options: Any) -> Compose:
        return self if moved_by_a_collector() else super().to(*args, **options)


def worker_env(settings: Settings, seed: int) -> TransformedEnv:
    if in_torchrl_worker():
        # These reach the whole process group, and the learner needs its workers until it has saved.
        for number in STOPPING:
            signal.signal(number, signal.SIG_IGN)
    if in_torchrl_worker() or settings.worker_backend == "ray":
        torch.set_num_threads(1)
        seed_generators(seed)
    return for_training(build.env(settings, settings.num_envs // settings.workers, seed, torch.device("cpu")), settings)


def for_training(env: TransformedEnv, settings: Settings) -> TransformedEnv:
    if settings.patience:
        spaces, envs = Spaces.from_env(env), env.batch_size.numel()
        env = env.append_transform(Patience(settings.patience, spaces, envs, reward_free=not settings.extrinsic_weight))
    return env.append_transform(Stagger()) if settings.stagger else env


def worker_envs(settings: Settings, seed: int) -> list[Callable[[], TransformedEnv]]:
    return [
        functools.partial(worker_env, settings, derive_seed(seed, 2**30, index)) for index in range(settings.workers)
    ]


def collector_options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {"frames_per_batch": settings.frames_per_batch}
    if not settings.workers:
        # Without buffers each batch is a new TensorDict, which the collector then need not copy.
        speed = {"use_buffers": False, "return_same_td": True, "track_traj_ids": False}
        # All is on one device. Without `no_cuda_sync` the collector would switch the whole loop to a second stream.
        return options | speed | {"auto_register_policy_transforms": False, "no_cuda_sync": True}
    options |= {"backend": settings.worker_backend, "num_collectors": settings.workers, "sync": True, "device": "cpu"}
    if settings.worker_backend == "ray":
        options["total_frames"] = settings.frames_per_batch * 2**40  # Ray's collector reads "no limit" as none at all.
        options["backend_options"] = {
            "ray_init_config": {"address": "auto", "log_to_driver": False},  # Joins a running cluster, and starts none.
            "remote_configs": {"num_cpus": 1},
            "weight_sync_schemes": {},  # See `send_weights`.
        }
    elif settings.overlap:  # Otherwise the workers would act with the very weights that the learner is changing.
        options["weight_sync_schemes"] = {"policy": SharedMemWeightSyncScheme(atomic=True)}
    return options


def steps_are_small(env: TransformedEnv) -> bool:
    """Whether a step is too little work to share. Torch's idle threads would spin on the cores that the env needs."""
    return sum(spec.shape.numel() for spec in env.observation_spec.values(True, True)) < SMALL_STEP


def send_weights(collector: Collector, policy: nn.Module, backend: str) -> None:
    weights = TensorDict.from_module(policy).data.cpu()
    if backend == "process":
        return collector.update_policy_weights_(weights)
    # TorchRL's own way opens a second port beside Ray's, and waits minutes on it for a worker that has died.
    ray = importlib.import_module("ray")
    stored = ray.put(weights)
    ray.get([worker.update_policy_weights_.remote(stored) for worker in collector.remote_collectors])


def join_workers(batch: TensorDictBase, device: torch.device) -> TensorDictBase:
    """`[workers, envs, T]` as one `[envs, T]` batch on the learner's device, in memory that no worker writes to."""
    return batch.exclude("collector").reshape(-1, batch.shape[-1]).to(device).clone()


def added_transforms(collector: Collector, stock: int) -> list[Transform]:
    """Those that a recipe put after the env's `stock` ones, and that a policy meets. Returns are evaluated unshaped."""
    return [
        transform
        for transform in list(collector.env.transform)[stock:]
        if not isinstance(transform, Bonus | NormalizeBonus) and "reward" not in (transform.in_keys or ())
    ]


def staggers(env: TransformedEnv) -> list[Stagger]:
    return [transform for transform in env.transform if isinstance(transform, Stagger)]


def collector_state(collector: Collector) -> dict[str, Any]:
    """The noise's state and, where the simulator's can be saved, that and the step it is about to take."""
    state = {"noise": collector.env.transform.state_dict()}
    if isinstance(collector.env.base_env, MazeEnv):
        # `Collector.state_dict` leaves out the step that it holds between batches, and no public name reaches it.
        state |= {"simulator": collector.env.base_env.state_dict(), "step": collector._carrier.to_dict()}
        state["staggers"] = [(each.steps, each.watching, each.cuts) for each in staggers(collector.env)]
    return state


def restore_collector(collector: Collector, state: dict[str, Any]) -> bool:
    """Returns whether the episodes go on. Otherwise the collector's fresh ones stand."""
    env = collector.env
    env.transform.load_state_dict(state["noise"])
    if "simulator" not in state:
        for transform in env.transform:
            if isinstance(transform, Carrier):
                transform.forget()
        return False
    env.base_env.load_state_dict(state["simulator"])
    for stagger, progress in zip(staggers(env), state.get("staggers", ()), strict=False):
        stagger.steps, stagger.watching, stagger.cuts = progress
    collector._carrier = TensorDict(state["step"], env.batch_size).to(env.device)
    return True
