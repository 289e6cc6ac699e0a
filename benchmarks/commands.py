"""Times `torchrl-explore train` in a process of its own, as a user runs it."""

import contextlib
import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

ROLLOUTS = 10  # Timed, after one that warms up.
OVERLAP = "workers=1 overlap=true threads=1"
Table = Iterator[list[str]]  # The headings, and then the rows.


class Speed(NamedTuple):
    steps_per_second: float
    megabytes: float


@contextlib.contextmanager
def training(arguments: str, python: str = sys.executable) -> Iterator[tuple[subprocess.Popen, Path]]:
    """The running command and its folder."""
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-m", "torchrl_explore.recipes", "train", *arguments.split(), "progress=false", "out=run"]
        log = Path(folder, "log")
        with log.open("w") as file, subprocess.Popen(command, cwd=folder, stdout=file, stderr=file) as process:
            try:
                yield process, Path(folder, "run")
            finally:
                if process.poll():
                    print(log.read_text(), file=sys.stderr)
                process.kill()


def progress(folder: Path) -> list[tuple[float, float]]:
    """The frames and seconds of each whole row of metrics so far."""
    path = folder / "metrics.csv"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [(float(row["frames"]), float(row["seconds"])) for row in csv.DictReader(lines)]


def speed(arguments: str, rollouts: int = ROLLOUTS, python: str = sys.executable, patience: float = 300) -> Speed:
    """Over `rollouts` after the first, or over as many as `patience` seconds allow."""
    deadline, peak = time.monotonic() + patience, 0
    with training(f"{arguments} frames=1e9", python) as (process, folder):
        while len(rows := progress(folder)) <= rollouts and time.monotonic() < deadline:
            if process.poll() is not None:
                raise RuntimeError(f"`train {arguments}` ended with status {process.returncode}")
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.2)
    if len(rows) < 2:
        raise TimeoutError(f"`train {arguments}` finished no second rollout in {patience:.0f} s")
    (first_frames, start), (frames, end) = rows[0], rows[: rollouts + 1][-1]
    return Speed((frames - first_frames) / (end - start), peak / 2**20)


def print_table(rows: Iterable[list[str]]) -> None:
    for index, row in enumerate(rows):
        print(f"| {' | '.join(row)} |" + (f"\n{'|---' * len(row)}|" if index == 0 else ""), flush=True)
    print()
