"""Where an agent has been and where its bonus was paid, over a position or any two entries of the observation."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from tensordict import NestedKey, TensorDictBase
from torchrl.envs import EnvBase

from torchrl_explore.declared_layouts import path_of
from torchrl_explore.errors import require, unknown
from torchrl_explore.transforms.placement import REWARD_KEY

MOST_CELLS = 64  # Along a side.
FINEST = -30  # A cell's side is a power of two, and this is the lowest.
POSITION_NAMES = ["x", "y"]


class Axis(NamedTuple):
    name: str
    key: NestedKey
    entry: int  # Of the flattened tensor.


def map_axes(env: EnvBase, chosen: str | Sequence[str]) -> list[Axis]:
    """The two axes that the setting `map` names, or none. `docs/looking-at-a-run.md` lists its forms."""
    specs = env.observation_spec
    sizes = {key: math.prod(spec.shape[specs.ndim :]) for key, spec in specs.items(True, True)}
    parts = {".".join(path_of(key)[1:]): key for key in sizes if path_of(key)[0] == "observation"}
    if chosen in ("auto", "position") and "position" in sizes:
        return [Axis(name, "position", entry) for entry, name in enumerate(POSITION_NAMES)]
    if chosen == "none" or (chosen == "auto" and sizes.get("observation") != 2):
        return []
    if chosen == "auto":
        chosen = ["0", "1"]
    elif isinstance(chosen, str):
        if chosen not in parts:
            raise unknown("map", chosen, ["auto", "none", "position", *filter(None, parts), "[0,1]"])
        require(sizes[parts[chosen]] == 2, f"map={chosen} is not two numbers: name two, as [{chosen}.0,{chosen}.1]")
        chosen = [f"{chosen}.0", f"{chosen}.1"]
    axes = []
    for name in map(str, chosen):
        part, _, entry = (name, "", "0") if sizes.get(parts.get(name, "")) == 1 else name.rpartition(".")
        if part not in parts or not re.fullmatch(r"-?\d{1,9}", entry):
            raise unknown("entry of map", name, [f"{part}.0".lstrip(".") for part in parts])
        size = sizes[parts[part]]
        require(-size <= int(entry) < size, f"map names entry {name}, and there are {size}, counted from 0")
        axes.append(Axis(f"{part or 'observation'}[{entry}]", parts[part], int(entry) % size))
    require(len({axis[1:] for axis in axes}) == len(axes) == 2, "map needs two different entries")
    return axes


@dataclass
class VisitMap:
    """Sums over the cells of a grid. The cells double in size as the agent spreads, so no bounds need be known.

    Attributes:
        exponents: a cell's width and height are 2 to these powers.
        whole: for each axis, whether every value so far was a whole number.
        cells: `[n, 2]`, the number of each visited cell along x and y. Cell 0 starts at 0.
        sums: `[n, 2]`, its visits and the bonus paid for arriving there.
    """

    names: list[str]
    exponents: np.ndarray = field(default_factory=lambda: np.full(2, FINEST))
    whole: np.ndarray = field(default_factory=lambda: np.ones(2, bool))
    cells: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    sums: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))

    def add_batch(self, batch: TensorDictBase, axes: Sequence[Axis]) -> None:
        columns = [batch["next"][axis.key].reshape(*batch.shape, -1)[..., axis.entry].flatten() for axis in axes]
        paid = batch.get(REWARD_KEY, None)
        columns.append(torch.zeros_like(columns[0]) if paid is None else paid.flatten())
        rows = np.stack([column.cpu().double().numpy() for column in columns], 1)
        rows = rows[np.isfinite(rows).all(1)]
        self.add(rows[:, :2], rows[:, 2])

    def add(self, points: np.ndarray, bonus: np.ndarray) -> None:
        self.whole = self.whole & (points == np.floor(points)).all(0)
        self._merge(np.floor(points / 2.0**self.exponents), np.stack([np.ones(len(bonus)), bonus], 1))

    def absorb(self, other: VisitMap) -> None:
        self.coarsen(other.exponents)
        self.whole = self.whole & other.whole
        self._merge(np.floor(other.cells / 2.0 ** (self.exponents - other.exponents)), other.sums)

    def coarsen(self, exponents: np.ndarray) -> None:
        """Makes the cells at least this large."""
        steps = np.maximum(exponents - self.exponents, 0)
        self.exponents, self.cells = self.exponents + steps, np.floor(self.cells / 2.0**steps)

    def _merge(self, cells: np.ndarray, sums: np.ndarray) -> None:
        self.cells, sums = np.concatenate([self.cells, cells]), np.concatenate([self.sums, sums])
        if not len(sums):
            return
        ends, steps = np.array([[column.min(), column.max()] for column in self.cells.T]).T, np.zeros(2, int)
        while (wide := np.ptp(np.floor(ends / 2.0**steps), axis=0) >= MOST_CELLS).any():
            steps += wide
        self.coarsen(self.exponents + steps)
        corner = np.floor(ends[0] / 2.0**steps)
        places = ((self.cells - corner) @ [MOST_CELLS, 1]).astype(int)
        totals = np.stack([np.bincount(places, column) for column in sums.T], 1)
        (visited,) = totals[:, 0].nonzero()
        self.cells, self.sums = corner + np.stack(np.divmod(visited, MOST_CELLS), 1), totals[visited]

    def state_dict(self) -> dict[str, Any]:
        """Plain data, as `map.json` holds it."""
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    @classmethod
    def from_state_dict(cls, state: Any) -> Self:
        cells, sums = (np.array(state[name], float).reshape(-1, 2) for name in ("cells", "sums"))
        exponents, whole = np.array(state["exponents"], int).reshape(2), np.array(state["whole"], bool).reshape(2)
        first, second = map(str, state["names"])
        sound = len(cells) == len(sums) and (abs(np.concatenate([cells, sums])) < 1e60).all() and (sums[:, 0] > 0).all()
        require(sound and (abs(exponents) < 200).all(), "it holds other things than a map")
        return cls([first, second], exponents, whole, cells, sums)
