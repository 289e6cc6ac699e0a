"""Where a transform that works on batches finds itself, and what it was handed."""

import multiprocessing

from tensordict import TensorDictBase
from torchrl.envs import EnvBase, Transform

from torchrl_explore.errors import SettingError

REWARD_KEY = ("next", "intrinsic_reward")


def is_placeholder(batch: TensorDictBase) -> bool:
    """Whether this is the all-zero batch of `Collector.fake_tensordict`, which must leave no trace."""
    if "collector" not in batch:
        return False
    return not any(value.any() for value in batch.exclude("bonus", REWARD_KEY).values(True, True))


def refuse_replay_buffer(transform: Transform, reason: str) -> None:
    """For `_inv_call`, which only an env's step and a replay buffer's `extend` reach."""
    holder: object = transform
    while isinstance(holder, Transform):
        link = vars(holder).get("_container")
        holder = link and link()
    if not isinstance(holder, EnvBase):
        raise SettingError(
            f"{type(transform).__name__} {reason}, so it cannot transform a replay buffer's samples: "
            "use it as the collector's postproc and store the result"
        )


def worker_error(transform: Transform) -> SettingError:
    return SettingError(
        f"{type(transform).__name__} would be copied into each worker's env, where no update reaches it: "
        "use it as the collector's postproc, or append it to the batched env in the main process"
    )


def in_torchrl_worker() -> bool:
    return type(multiprocessing.current_process()).__module__.startswith("torchrl")
