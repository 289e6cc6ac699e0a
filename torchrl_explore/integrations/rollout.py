"""Steps that arrive one at a time, gathered into the batches that TorchRL's parts learn from."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from torchrl_explore.bonuses.base import Bonus
from torchrl_explore.bonuses.steps import Steps
from torchrl_explore.envs.simulator import Arrays
from torchrl_explore.state import Carrier
from torchrl_explore.transforms.placement import BONUS_KEY


class Step(NamedTuple):
    """One step of each env, `[envs, ...]`. `real` is false where the env only reset itself."""

    observation: Arrays
    arrival: Arrays
    action: np.ndarray
    first: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    done: np.ndarray
    real: np.ndarray


class Outcome(NamedTuple):
    """What the scales of reward and bonus are measured on, each `[envs, T]`."""

    raw_bonus: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    done: np.ndarray
    real: np.ndarray


def joined(steps: list[Step]) -> Step:
    """The same entries as `[envs, T, ...]`."""

    def stacked(column: Sequence[Any]) -> Any:
        if isinstance(column[0], dict):
            return {key: stacked([arrays[key] for arrays in column]) for key in column[0]}
        return np.stack(column, 1) if len(column) > 1 else column[0][:, None]

    return Step(*map(stacked, zip(*steps, strict=True)))


def steps_for(bonus: Bonus, rollout: Step) -> Steps:
    """Joined steps as `bonus` reads them."""

    def tensor(rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows).to(bonus.ended.device)

    before, after = (tuple(tensor(one[key]) for key in bonus.in_keys) for one in (rollout.observation, rollout.arrival))
    action = rollout.action if bonus.actions.discrete else rollout.action.reshape(*rollout.first.shape, -1)
    first = tensor(rollout.first | (not bonus.has_memory))
    return Steps(
        before, after, tensor(action), first, rewarded=tensor(rollout.reward > 0) if bonus.has_memory else None
    )


def transitions(bonus: Bonus, scored: list[Steps], real: np.ndarray) -> TensorDictBase:
    """Scored steps as `[envs, T]`. If `real` leaves some out, the envs follow each other in one row."""

    join = functools.partial(torch.cat, dim=1)
    batch = TensorDict({bonus.action_key: bonus.actions.write(join([one.action for one in scored]))}, real.shape)
    for index, key in enumerate(bonus.in_keys):
        batch[key] = join([one.observation[index] for one in scored])
        batch["next", key] = join([one.next_observation[index] for one in scored])
    for name in scored[0].saved:
        batch[bonus.saved_key, name] = join([one.saved[name] for one in scored])
    return batch if real.all() else batch[torch.from_numpy(real)].unsqueeze(0)


def reward_batches(outcomes: list[Outcome]) -> Iterator[tuple[Tensor, TensorDictBase]]:
    """The real steps, in order, as `[envs, T]` batches with their envs. Envs that have more go on in further ones."""
    columns = Outcome(*(np.concatenate(column, 1) for column in zip(*outcomes, strict=True)))
    order, counts = np.argsort(~columns.real, axis=1, kind="stable"), columns.real.sum(1)
    named = zip((BONUS_KEY, "reward", "terminated", "done"), columns, strict=False)
    packed = {("next", key): np.take_along_axis(column, order, 1)[..., None] for key, column in named}
    batch, start = TensorDict(packed, order.shape), 0
    for end in np.unique(counts[counts > 0]).tolist():
        envs = torch.from_numpy(np.flatnonzero(counts >= end))
        yield envs, batch[envs, start:end]
        start = end


@contextlib.contextmanager
def only(carrier: Carrier, envs: Tensor) -> Iterator[None]:
    """Inside the block, `carrier` holds the rows of these envs alone. It must have met all envs before."""
    whole = {name: rows for name in carrier._carried if len(rows := getattr(carrier, name))}
    for name, rows in whole.items():
        setattr(carrier, name, rows[envs])
    yield
    for name, rows in whole.items():
        setattr(carrier, name, rows.index_copy(0, envs, getattr(carrier, name)))
