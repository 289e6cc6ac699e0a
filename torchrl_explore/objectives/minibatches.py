"""The quick way to store steps and to draw a minibatch of them."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import LazyTensorStorage, ReplayBuffer


def take_rows(rows: TensorDictBase, indices: Tensor) -> TensorDictBase:
    """`rows[indices]`. Indexing copies frames byte by byte, which is twenty times slower than this."""
    if type(rows) is not TensorDict:
        return rows[indices]
    taken = {
        key: value.index_select(0, indices.to(value.device)) if isinstance(value, Tensor) else take_rows(value, indices)
        for key, value in rows.items()
    }
    # The public constructor would check each of these shapes again.
    return TensorDict._new_unsafe(taken, torch.Size((len(indices), *rows.shape[1:])), device=rows.device)


class RowStorage(LazyTensorStorage):
    """A `LazyTensorStorage` that is sampled by `take_rows`, and writes consecutive rows as one block."""

    def get(self, index: Any) -> Any:
        if isinstance(index, Tensor) and index.ndim == 1:
            return take_rows(self._storage, index)
        return super().get(index)

    def set(self, cursor: Any, data: Any, **options: Any) -> None:
        if isinstance(cursor, Tensor) and cursor.ndim == 1 and len(cursor) and (cursor.diff() == 1).all():
            cursor = slice(int(cursor[0]), int(cursor[-1]) + 1)
        super().set(cursor, data, **options)


def saved_rows(buffer: ReplayBuffer) -> dict[str, Any]:
    """For a checkpoint: the buffer's filled rows only, and no transform."""
    count = len(buffer)
    rows = buffer.storage[:count].clone().to_dict() if count else {}
    return {"rows": rows, "count": count, "writer": buffer.writer.state_dict()}


def load_rows(buffer: ReplayBuffer, state: dict[str, Any]) -> None:
    """Fills an empty buffer from `saved_rows`."""
    if state["count"]:
        buffer.extend(TensorDict(state["rows"], [state["count"]]))
        buffer.writer.load_state_dict(state["writer"])
