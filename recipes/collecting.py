"""TorchRL's collectors, in this process or on workers, and the part of their state that a resumed run needs."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torchrl.collectors import Collector
from torchrl.envs import TransformedEnv

from torchrl_explore.envs.maze import MazeEnv
from torchrl_explore.recipes import build
from torchrl_explore.recipes.settings import Settings
from torchrl_explore.state import derive_seed


def make_collector(settings: Settings, env: TransformedEnv, policy: TensorDictModuleBase, postproc: Any) -> Collector:
    return Collector(
        env,
        policy,
        frames_per_batch=settings.frames_per_batch,
        postproc=postproc,
        use_buffers=False,
        return_same_td=True,  # Each batch is a new TensorDict already, so the collector need not copy it.
        track_traj_ids=False,
        auto_register_policy_transforms=False,
    )


def collector_state(collector: Collector) -> dict[str, Any]:
    """The noise's state and, where the simulator's can be saved, that and the step it is about to take."""
    state = {"noise": collector.env.transform.state_dict()}
    if isinstance(collector.env.base_env, MazeEnv):
        state |= {"simulator": collector.env.base_env.state_dict(), "step": collector._carrier.to_dict()}
    return state


def restore_collector(collector: Collector, state: dict[str, Any], seed: int) -> bool:
    """Returns whether the episodes go on. Otherwise new ones start from `seed`."""
    env = collector.env
    env.transform.load_state_dict(state["noise"])
    if "simulator" in state:
        env.base_env.load_state_dict(state["simulator"])
        collector._carrier = TensorDict(state["step"], env.batch_size).to(env.device).clear_device_()
        return True
    env.set_seed(seed)
    collector._carrier = env.reset().clear_device_()
    return False


def stream(collector: Collector) -> Iterator[TensorDictBase]:
    return iter(collector)
