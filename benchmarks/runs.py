"""Times whole runs, alone and beside a busy core, and the default bonus's cost. Prints Markdown tables."""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import gymnasium as gym
import numpy as np
import torch
from commands import OVERLAP, ROLLOUTS, Table, print_table, speed, training

from torchrl_explore import RepeatableNovelty
from torchrl_explore.envs.gymnasium import GymnasiumEnv
from torchrl_explore.recipes import ppo
from torchrl_explore.recipes.run import Run
from torchrl_explore.recipes.settings.arguments import parse

FIRST_COMMAND = "env=MiniGrid-DoorKey-8x8-v0 noise=shuffle stop_return=0.85"
GRID, VECTORS, PICTURES, ATARI = "noise=shuffle", "env=CartPole-v1", "env_options.view=rgb", "env=ALE/Qbert-v5"
# Quick rollouts are timed in greater numbers, so that each figure covers a second or more.
MORE_ROLLOUTS = {GRID: 6, VECTORS: 2, PICTURES: 1, ATARI: 1}


def rate(case: str, options: argparse.Namespace, more: str = "", python: str = sys.executable) -> float:
    return speed(f"{case} {more} device=cpu", options.rollouts * MORE_ROLLOUTS[case], python).steps_per_second


def first_command(options: argparse.Namespace) -> Table:
    yield [f"`train {FIRST_COMMAND}`", "Seconds to its exit: median", "Seeds", "Frames", "`eval_return`"]
    for name, python in options.pythons.items():
        seconds, summaries = [], []
        for seed in options.seeds:
            start = time.perf_counter()
            with training(f"{FIRST_COMMAND} seed={seed}", python) as (process, folder):
                process.wait()
                seconds.append(time.perf_counter() - start)
                summaries.append(json.loads((folder / "summary.json").read_text()))
        frames, returns = ([summary[key] for summary in summaries] for key in ("frames", "eval_return"))
        each = [(seconds, ".1f"), (frames, ","), (returns, ".2f")]
        listed = [" / ".join(format(value, style) for value in values) for values, style in each]
        yield [name, f"{statistics.median(seconds):.1f}", *listed]


def atari(options: argparse.Namespace) -> Table:
    yield [f"`train {ATARI}`: the fast preset with the default bonus", "steps/s"]
    for name, python in options.pythons.items():
        yield [name, f"{rate(ATARI, options, python=python):,.0f}"]
    yield ["This version, `precision=float32`", f"{rate(ATARI, options, 'precision=float32'):,.0f}"]
    yield [f"This version, `{OVERLAP}`", f"{rate(ATARI, options, OVERLAP):,.0f}"]


@contextlib.contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def threads(options: argparse.Namespace) -> Table:
    yield ["steps/s", "Quiet: default", "Quiet: `threads=1`", "One core busy: default", "`threads=1`", "Ratio"]
    for case in (GRID, PICTURES):
        quiet = [rate(case, options, more) for more in ("", "threads=1")]
        with busy_core():
            busy = [rate(case, options, more) for more in ("", "threads=1")]
        yield [f"`{case}`", *(f"{value:,.0f}" for value in quiet + busy), f"{busy[0] / busy[1]:.2f}"]


def bonus_share(options: argparse.Namespace) -> Table:
    yield ["One thread", "The run, µs a step", "Scoring and learning", "Their share"]
    for case in (GRID, VECTORS, PICTURES):
        whole, own = run_and_bonus_seconds(case, options.rollouts * MORE_ROLLOUTS[case])
        yield [f"`{case}`", f"{whole * 1e6:.1f}", f"{own * 1e6:.1f}", f"{own / whole:.0%}"]


def run_and_bonus_seconds(case: str, rollouts: int) -> tuple[float, float]:
    """For each step: of a run, and of a fresh bonus that scores the run's batches and learns from them."""
    batches = []

    class KeepingRun(Run):
        def batches(self, *arguments, **parts):
            for batch in super().batches(*arguments, **parts):
                batches.append(batch.exclude("bonus", ("next", "intrinsic_reward")))
                yield batch

    (given,) = parse([case, "threads=1", "progress=false", "eval.episodes=1", "eval.max_steps=1"])
    with tempfile.TemporaryDirectory() as out:
        with KeepingRun(given | {"out": out}, lambda _: len(batches) > rollouts) as run:
            ppo.train(run)
        seconds = run.folder.read_metrics()["seconds"]
    torch.set_num_threads(1)
    bonus, laps = RepeatableNovelty.from_env(run.env, minibatch_size=run.settings.minibatch_size), []
    for batch in batches:
        bonus.update(bonus(batch))
        laps.append(time.perf_counter())
    steps = rollouts * run.settings.frames_per_batch
    return (seconds[-1] - seconds[0]) / steps, (laps[-1] - laps[0]) / steps


class Scroll(gym.Env):
    """A fixed random vector or picture, which each action shifts by one place."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8 if len(shape) > 1 else np.float32, seed=0)
        self.start = self.observation_space.sample()

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[np.ndarray, dict]:
        self.place = self.steps = 0
        return self.start, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.place, self.steps = self.place + 2 * action - 1, self.steps + 1
        return np.roll(self.start, self.place, 0), 0.0, False, self.steps == 200, {}


def bonus_seconds(shape: tuple[int, ...], rollouts: int) -> float:
    """For each step, to score it and learn from it."""
    env, seconds = GymnasiumEnv(lambda: Scroll(shape), 32), []
    bonus, state = RepeatableNovelty.from_env(env, seed=0), env.reset()
    for _ in range(1 + rollouts):
        batch = env.rollout(32, break_when_any_done=False, auto_reset=False, tensordict=state)
        state = env.maybe_reset(env.step_mdp(batch[:, -1]))
        start = time.perf_counter()
        bonus.update(bonus(batch))
        seconds.append((time.perf_counter() - start) / batch.numel())
    return statistics.fmean(seconds[1:])


def bonus_growth(options: argparse.Namespace) -> Table:
    yield ["The default bonus alone, one thread", "µs a step", "Ten times the size", "µs a step", "Ratio"]
    torch.set_num_threads(1)
    for shapes in (((10,), (100,)), ((100,), (1000,)), ((48, 48, 3), (152, 152, 3))):
        small, large = (bonus_seconds(shape, options.rollouts) for shape in shapes)
        names = [f"{shape[0]} entries" if len(shape) == 1 else f"{shape[0]}×{shape[1]} pixels" for shape in shapes]
        yield [names[0], f"{small * 1e6:.1f}", names[1], f"{large * 1e6:.1f}", f"{large / small:.1f}"]


def main() -> None:
    tables = {table.__name__: table for table in (first_command, atari, threads, bonus_share, bonus_growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"some of {', '.join(tables)}; by default all")
    parser.add_argument("--before", metavar="PYTHON", help="one that has an earlier release, to time that too")
    parser.add_argument("--rollouts", type=int, default=ROLLOUTS, help="the fewest that are timed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 3, 5], help="of the first command")
    options = parser.parse_args()
    options.pythons = ({"The earlier release": options.before} if options.before else {}) | {
        "This version": sys.executable
    }
    for name in options.tables or tables:
        print_table(tables[name](options))


if __name__ == "__main__":
    main()
