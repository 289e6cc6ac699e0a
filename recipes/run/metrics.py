"""What is measured while training: episodes, the share of steps on the TV, and the bonus."""

import collections
import json
import statistics
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.collectors import Collector
from torchrl.envs import Transform, TransformedEnv

from torchrl_explore.checkpoints import replacing
from torchrl_explore.envs.infos import Numbers, infos_of
from torchrl_explore.errors import Diverged
from torchrl_explore.recipes.run.info_means import InfoMeans
from torchrl_explore.recipes.run.stagger import CUT_KEY
from torchrl_explore.recipes.settings import RECENT_EPISODES, Settings
from torchrl_explore.transforms.noisy_tv import NoisyTV
from torchrl_explore.transforms.pixel_noise import PixelNoise
from torchrl_explore.transforms.visit_map import VisitMap, map_axes

Row = dict[str, Any]  # Of metrics: a number or None by column.
LEAST_EPISODES = 20  # That a policy is judged by while it trains.
ROOM_NUMBERS = 256
MAP_FILE = "map.json"
SAVED_AS_IS = ("totals", "unlogged_returns", "latest_returns", "recipe_budget")
FINAL_COUNTS = ("trackers", "cells")  # An env keeps these itself, so an episode's figure is its last step's.


def ended_by(progress: Mapping[str, Any], settings: Settings) -> str | None:
    """Why training is over, or None if it is not. `progress` is a live run's, its summary or a row of its metrics."""
    target, recent = settings.stop_return, progress.get("return")
    if target is not None and recent is not None and progress["episodes"] >= RECENT_EPISODES and recent >= target:
        return "stop_return"
    if progress["frames"] >= settings.frames:
        return "frames"
    return "recipe" if settings.frames <= (progress.get("recipe_budget") or 0) else None


def mean(values: Collection[float]) -> float | None:
    return statistics.fmean(values) if values else None


def require_finite(values: dict[str, Tensor]) -> None:
    for name, value in values.items():
        if value.is_floating_point() and not value.isfinite().all():
            raise Diverged(f"NaN or infinity in {name}; the last good checkpoint is kept")


class CheckFinite(Transform):
    """The first of a collector's `postproc`, so that a fault of the env is named before it spreads."""

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        observations = batch.select("observation", ("next", "observation")).values(True, True)
        for value in observations:
            require_finite({"the env's observation": value})
        require_finite({"the env's reward": batch["next", "reward"], "the policy's action": batch["action"]})
        return batch


class Episodes:
    """Turns `[envs, T]` batches into the figures of each episode that ends in them."""

    def __init__(self) -> None:
        self.running: dict[str, Tensor] = {}

    def add(self, batch: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        """The env of each finished episode, in order of ending, and its figures."""
        following = batch["next"]
        done = following["done"].squeeze(-1).cpu()
        gains = {"return": following["reward"].cpu().double(), "episode_length": torch.ones(*done.shape, 1).double()}
        if "room" in following:
            gains["rooms"] = (following["room"].cpu() == torch.arange(ROOM_NUMBERS)).double()
        time = torch.arange(done.shape[1])
        latest_end = (time + 1).where(done, 0).cummax(1).values
        start = torch.nn.functional.pad(latest_end, (1, 0))
        whole = done & ~following[CUT_KEY].squeeze(-1).cpu() if CUT_KEY in following else done
        steps, envs = whole.T.nonzero().T
        figures = {}
        for name, gain in gains.items():
            totals = torch.nn.functional.pad(gain.cumsum(1), (0, 0, 1, 0))
            if name in self.running:
                totals[:, 0] -= self.running[name]
            figures[name] = totals[envs, steps + 1] - totals[envs, start[envs, steps]]
            self.running[name] = totals[:, -1] - totals[torch.arange(len(done)), latest_end[:, -1]]
        if "rooms" in figures:
            figures["rooms"] = (figures["rooms"] > 0).sum(-1)
        figures |= {name: following[name].cpu()[envs, steps] for name in FINAL_COUNTS if name in following}
        return envs, {name: values.flatten().double() for name, values in figures.items()}


def on_tv(env: TransformedEnv, action: Tensor) -> Tensor:
    """Whether each action asks for noise."""
    asked = torch.zeros(action.shape[:2], dtype=torch.bool, device=action.device)
    for transform in env.transform:
        if isinstance(transform, NoisyTV) or (isinstance(transform, PixelNoise) and transform.kind == "on_demand"):
            asked |= transform.pressed(action)
    return asked


def ended_infos(env: TransformedEnv, workers: Collector | None = None) -> list[Numbers]:
    """The numbers in `info` of each episode since the last call: in `env`, or in the envs like it of `workers`."""
    if (infos := infos_of(env)) is None:
        return []
    taken = [infos.take()] if workers is None else workers.map_fn("env.base_env.infos.take")
    # Worker after worker, the last 100 episodes could all be the last worker's.
    in_turn = sorted(
        ((place / len(own), numbers) for own in taken for place, (_, numbers) in enumerate(own, 1)),
        key=lambda pair: pair[0],
    )
    return [numbers for _, numbers in in_turn]


class Tracker:
    """A run's counts, its recent episodes, and the map that the setting `map` asks for."""

    def __init__(self, env: TransformedEnv, num_envs: int, map: str | Sequence[str] = "none") -> None:
        self.env, self.episodes, self.infos = env, Episodes(), InfoMeans(infos_of(env), RECENT_EPISODES)
        self.axes = map_axes(env, map)
        self.map = VisitMap([axis.name for axis in self.axes]) if self.axes else None
        # Short episodes end first, so fewer episodes than there are envs could all be the lucky ones.
        self.enough = max(LEAST_EPISODES, num_envs)
        self.recent: dict[str, collections.deque[float]] = {}
        self.totals = {"frames": 0, "episodes": 0, "tv_steps": 0}
        self.rooms: set[int] = set()
        self.episodes_ended = 0  # In the last batch.
        self.unlogged_returns: list[float] = []  # Of the episodes since the last row of metrics.
        self.latest_returns: list[float] = []
        self.recipe_budget: int | None = None  # The setting `frames` under which the recipe left its loop, if it did.

    @property
    def frames(self) -> int:
        return self.totals["frames"]

    def add(self, batch: TensorDictBase, infos: list[Numbers] | None = None) -> Row:
        """Takes in a scored batch and returns its row of metrics. Episode figures average the last 100.

        Args:
            infos: the batch's `ended_infos`, if it was not collected from this env just now.
        """
        envs, figures = self.episodes.add(batch)
        self.episodes_ended, self.recipe_budget = len(envs), None
        returns = figures["return"].tolist()
        self.unlogged_returns += returns
        self.latest_returns = (self.latest_returns + returns)[-max(self.enough, len(returns)) :]
        row: Row = {"return": None, "batch_return": mean(self.unlogged_returns)}
        for name, values in figures.items():
            recent = self.recent.setdefault(name, collections.deque(maxlen=RECENT_EPISODES))
            recent.extend(values.tolist())
            row[name] = mean(recent)
        tv_steps = int(on_tv(self.env, batch["action"]).sum())
        gains = {"frames": batch.numel(), "episodes": len(envs), "tv_steps": tv_steps}
        for name, gain in gains.items():
            self.totals[name] += gain
        row |= {"episodes": self.totals["episodes"], "tv_share": tv_steps / batch.numel()}
        if "rooms" in figures:
            self.rooms.update(batch["next", "room"].unique().tolist())
            row["rooms_total"] = len(self.rooms)
        self.infos.add(ended_infos(self.env) if infos is None else infos)
        if self.map is not None:
            self.map.add_batch(batch, self.axes)
        return row | self.infos.figures() | bonus_means(batch)

    def write_map(self, folder: Path) -> None:
        if self.map is not None:
            with replacing(folder / MAP_FILE) as file:
                file.write(json.dumps(self.map.state_dict()).encode())

    def latest_return(self) -> float | None:
        """The mean of the fewest last episodes that can judge a policy, or None while there are too few."""
        return mean(self.latest_returns) if len(self.latest_returns) >= self.enough else None

    def progress(self) -> dict[str, Any]:
        """What `ended_by` asks about."""
        counts = {"frames": self.frames, "episodes": self.totals["episodes"]}
        budget = {"recipe_budget": self.recipe_budget} if self.recipe_budget else {}
        return counts | {"return": mean(self.recent.get("return", ()))} | budget

    def summary(self) -> dict[str, Any]:
        rooms = {"rooms_total": len(self.rooms)} if self.rooms else {}
        return self.progress() | {"tv_share": self.totals["tv_steps"] / self.frames} | rooms | self.infos.figures()

    def state_dict(self) -> dict[str, Any]:
        recent = {name: list(values) for name, values in self.recent.items()}
        state = {name: getattr(self, name) for name in SAVED_AS_IS}
        state |= {"infos": self.infos.state_dict(), "map": self.map and self.map.state_dict()}
        return state | {"recent": recent, "rooms": sorted(self.rooms), "running": self.episodes.running}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.recent = {name: collections.deque(values, RECENT_EPISODES) for name, values in state["recent"].items()}
        self.rooms, self.episodes.running = set(state["rooms"]), state["running"]
        for name in SAVED_AS_IS:
            setattr(self, name, state[name])
        if state.get("infos"):
            self.infos.load_state_dict(state["infos"])
        if state.get("map"):
            self.map = VisitMap.from_state_dict(state["map"]) if self.axes else None


def bonus_means(batch: TensorDictBase) -> Row:
    """Of the bonus, raw and normalised, and of each of its terms that has one number a step."""
    terms = {"bonus" if name == "raw" else f"bonus_{name}": value for name, value in batch.get("bonus", {}).items()}
    terms["intrinsic_reward"] = batch.get(("next", "intrinsic_reward"), None)
    terms = {
        name: value
        for name, value in terms.items()
        if isinstance(value, Tensor) and value.is_floating_point() and value.numel() == batch.numel()
    }
    names = {"bonus": "the bonus", "intrinsic_reward": "the normalised bonus"}
    require_finite({words: terms[name] for name, words in names.items() if name in terms})
    return {name: terms[name].mean().item() for name in sorted(terms)}
