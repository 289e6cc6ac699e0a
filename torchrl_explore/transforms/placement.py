"""Where a transform that works on batches finds itself, and what it was handed."""

import multiprocessing
from collections.abc import Iterator, Sequence

from tensordict import NestedKey, TensorDictBase, unravel_key
from torchrl.envs import Compose, EnvBase, Transform

from torchrl_explore.errors import SettingError

BONUS_KEY = "intrinsic_reward"
REWARD_KEY = ("next", BONUS_KEY)
type Keys = NestedKey | Sequence[NestedKey]


def key_parts(key: NestedKey) -> tuple[str, ...]:
    key = unravel_key(key)
    return (key,) if isinstance(key, str) else key


def step_keys(keys: Keys) -> list[NestedKey]:
    """`in_keys` or `out_keys` as an env's step names them, without `"next"`. As in TorchRL, a tuple is one key."""
    paths = map(key_parts, [keys] if isinstance(keys, str | tuple) else keys)
    return [unravel_key(path[1:] if len(path) > 1 and path[0] == "next" else path) for path in paths]


def saved_key(bonus_key: NestedKey) -> NestedKey:
    """The group for all else that belongs to a bonus: `"bonus"`, or `("bonus", "for_icm")` for a bonus at `"icm"`."""
    return "bonus" if bonus_key == BONUS_KEY else ("bonus", "_".join(("for", *key_parts(bonus_key))))


def is_placeholder(batch: TensorDictBase) -> bool:
    """Whether this is the all-zero batch of `Collector.fake_tensordict`, which must leave no trace."""
    if "collector" not in batch:
        return False
    # Earlier transforms may have written bonuses. Those lie under "next" and have no twin at the root.
    root = batch.exclude("bonus", "next")
    following = batch["next"].select(*root.keys(True, True), "reward", strict=False)
    return not any(value.any() for part in (root, following) for value in part.values(True, True))


def holders(transform: Transform) -> Iterator[object]:
    """The `Compose`s around a transform, from the inside out, and then its env if it has one."""
    holder: object = transform
    while isinstance(holder, Transform) and (link := vars(holder).get("_container")):
        yield (holder := link())


def outermost_compose(compose: Compose) -> Compose:
    return [compose, *(holder for holder in holders(compose) if isinstance(holder, Compose))][-1]


def refuse_replay_buffer(transform: Transform, reason: str) -> None:
    """For `_inv_call`, which only an env's step and a replay buffer's `extend` reach."""
    if not any(isinstance(holder, EnvBase) for holder in holders(transform)):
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
