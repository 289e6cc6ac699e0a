"""Turns a Gymnasium observation space into specs, and observations into arrays that fit them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from tensordict import NestedKey, unravel_key
from torchrl.data import Bounded, Categorical, MultiCategorical, TensorSpec

from torchrl_explore.declared_layouts import flatten
from torchrl_explore.envs.simulator import Arrays
from torchrl_explore.errors import SettingError, require, require_choice
from torchrl_explore.layout import MAX_CODES, Statement

Path = tuple[Any, ...]
Keys = str | Sequence[str] | None


def box_spec(box: spaces.Box) -> Bounded:
    """As float32, uint8 or int64. A bound past that type's range becomes the end of the range."""
    bounds = np.stack([box.low, box.high])
    if bounds.dtype.kind == "f":
        with np.errstate(over="ignore"):
            bounds = bounds.astype(np.float32)
    elif bounds.dtype != np.uint8:
        bounds = (bounds.clip(max=np.iinfo(np.int64).max) if bounds.dtype == np.uint64 else bounds).astype(np.int64)
    low, high = torch.from_numpy(bounds)
    return Bounded(low, high, box.shape, dtype=low.dtype)


def nested_spaces(space: gym.Space, path: Path = ()) -> Iterator[tuple[Path, gym.Space]]:
    """The space and every space within it, each with the keys that lead there."""
    yield path, space
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for name, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from nested_spaces(part, (*path, name))


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def without_ones(shape: Sequence[int]) -> list[int]:
    return [side for side in shape if side != 1]


class Leaf:
    """One array of an observation."""

    def __init__(self, path: Path, space: gym.Space) -> None:
        self.path, self.space = path, space
        self.name = f"observation '{dotted(path)}'" if path else "observation"
        self.start = getattr(space, "start", np.int64(0))
        self.spec: TensorSpec
        self.symbols: tuple[Any, Any] | None  # The lowest and highest, where the entries are not quantities.
        if isinstance(space, spaces.Box):
            self.spec = box_spec(space)
            few = space.low.dtype.kind != "f" and (space.high.astype(float) - space.low < MAX_CODES).all()
            self.symbols = (space.low, space.high) if few else None
        elif isinstance(space, spaces.Discrete):
            self.spec, self.symbols = Categorical(int(space.n)), (self.start, self.start + space.n - 1)
        elif isinstance(space, spaces.MultiDiscrete):
            self.spec = MultiCategorical(space.nvec.tolist())
            self.symbols = self.start, self.start + space.nvec - 1
        elif isinstance(space, spaces.MultiBinary):
            self.spec, self.symbols = Bounded(0, 1, space.shape, dtype=torch.uint8), (0, 1)
        else:
            remedy = "; leave it out with the option keys=[...]" if path else ""
            raise SettingError(f"the {self.name} has a {type(space).__name__} space, which is not supported{remedy}")
        self.shape = tuple(self.spec.shape)
        self.dtype = torch.empty(0, dtype=self.spec.dtype).numpy().dtype
        self.shifted = bool(np.any(self.start))
        require(math.prod(self.shape), f"the {self.name} has the empty shape {self.shape}")

    def pick(self, observation: Any) -> Any:
        try:
            for name in self.path:
                observation = observation[name]
        except LookupError, TypeError:
            raise SettingError(f"the env gave no {self.name}, which its observation_space has") from None
        return observation

    def copy(self, observation: Any) -> np.ndarray:
        """From one env, which may write into the same memory again."""
        value = self.pick(observation)
        try:
            array = np.array(value.numpy(force=True) if isinstance(value, torch.Tensor) else value)
        except ValueError:
            raise self.misfit("rows of different lengths") from None
        if array.dtype.kind not in "biuf":
            raise self.misfit(f"a {type(value).__name__} that is not an array of numbers")
        return array if array.shape == self.shape else self.reshape(array[None])[0]

    def reshape(self, rows: np.ndarray) -> np.ndarray:
        if without_ones(rows.shape[1:]) != without_ones(self.shape):
            raise self.misfit(f"the shape {rows.shape[1:]}")
        return rows.reshape(len(rows), *self.shape)

    def convert(self, rows: np.ndarray) -> np.ndarray:
        """`[envs, *shape]` values as the spec has them. Quantities may pass their bounds, as many envs' do."""
        if self.symbols is not None and (outside := (rows < self.symbols[0]) | (rows > self.symbols[1])).any():
            raise self.misfit(f"the value {rows[outside][0]}")
        converted = rows
        if rows.dtype != self.dtype:
            with np.errstate(invalid="ignore", over="ignore"):
                converted = rows.astype(self.dtype)
            if self.dtype.kind != "f" and (changed := converted != rows).any():
                raise self.misfit(f"the value {rows[changed][0]}")
        return converted - self.start.astype(self.dtype) if self.shifted else converted

    def misfit(self, what: str) -> SettingError:
        space = " ".join(str(self.space).split())
        return SettingError(f"the env's {self.name} has {what}, which does not fit its space {space:.200}")


class ObservationReader:
    """Dict and Tuple observations nest under `"observation"`.

    Args:
        keys: the parts to keep, with dots for nested ones. If they come to one array, that is the observation.
    """

    def __init__(self, space: gym.Space, keys: Keys = None) -> None:
        parts = dict(nested_spaces(space))
        groups = {path: part for path, part in parts.items() if isinstance(part, spaces.Dict | spaces.Tuple)}
        paths = [path for path in parts if path not in groups]
        if keys is not None:
            require(groups, f"keys picks parts of a Dict or Tuple observation, and this is a {type(space).__name__}")
            names = list(map(str, keys if isinstance(keys, list | tuple) else [keys]))
            for name in names:
                require_choice("observation key", name, [dotted(path) for path in parts if path])
            paths = [path for path in paths if any(f"{dotted(path)}.".startswith(f"{name}.") for name in names)]
        require(paths, "the observation holds nothing")
        nests = keys is None or len(paths) > 1
        self.leaves: dict[NestedKey, Leaf] = {
            unravel_key(("observation", *map(str, path if nests else ()))): Leaf(path, parts[path]) for path in paths
        }
        self.specs = {key: leaf.spec for key, leaf in self.leaves.items()}
        self._groups = groups if keys is None else {}
        self._selects = keys is not None

    def kept_part(self, statement: Statement) -> Statement:
        """What a statement on the whole observation's layout says of the parts that are kept, by their keys here."""
        if not self._selects:
            return statement
        return {
            key: words
            for path, words in flatten(statement)
            for key, leaf in self.leaves.items()
            if tuple(map(str, leaf.path[: len(path)])) == path
        }

    def copy(self, observation: Any) -> list[np.ndarray]:
        """One env's arrays, for `stack`."""
        arrays = [leaf.copy(observation) for leaf in self.leaves.values()]
        for path, group in self._groups.items():
            given = observation
            for name in path:
                given = given[name]
            if len(group) and len(given) > len(group):
                extra = [name for name in given if name not in group.spaces] if isinstance(given, Mapping) else "parts"
                raise SettingError(f"the env's observation has {extra} that its observation_space lacks")
        return arrays

    def stack(self, copies: list[list[np.ndarray]]) -> Arrays:
        columns = zip(self.leaves.items(), zip(*copies, strict=True), strict=True)
        return {key: leaf.convert(np.array(column)) for (key, leaf), column in columns}

    def read_batch(self, observations: Any) -> Arrays:
        """From a simulator that gives all envs' observations at once, in new arrays."""
        return {key: leaf.convert(leaf.reshape(leaf.pick(observations))) for key, leaf in self.leaves.items()}
