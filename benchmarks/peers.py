"""Runs this library and its peers in turn, and prints their speeds with what differs between the two sides."""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

from commands import OVERLAP, ROLLOUTS, Table, print_table, speed
from workloads import SMALL_AGENT, SMALL_AGENT_UNITS, WORKLOADS

HERE = Path(__file__).resolve().parent
TRAINING = [(workload, bonus) for workload in WORKLOADS for bonus in ("rnd", "icm", "e3b")]
ALONE = [("minigrid", bonus) for bonus in ("rnd", "icm", "e3b", "ride", "ngu", "re3", "disagreement")]
TABLES = {
    "usual": ("Stable-Baselines3 + RLeXplore, each side as its users run it", TRAINING),
    "equal": ("Stable-Baselines3 + RLeXplore, equal envs and float32", TRAINING),
    "torchrl": ("Stock TorchRL, PPO alone", [("minigrid", "none")]),
    "alone": ("RLeXplore, a bonus alone", ALONE),
}


def peer_python(folder: Path) -> Path:
    """The peers' own environment, made on first use with the same torch as ours."""
    python, ready = folder / "bin" / "python", folder / "installed"
    if not ready.exists():
        venv.create(folder, with_pip=True)
        same = [f"{name}=={version(name).split('+')[0]}" for name in ("torch", "torchrl", "minigrid", "ale-py")]
        others = [
            "stable-baselines3",
            "opencv-python-headless",
            "termcolor",
            "nvidia-ml-py",
            "scipy",
            "pandas",
            "matplotlib",
            "navix",
        ]
        for packages in (same[:1], same + others, ["--no-deps", "rllte-core"]):  # rllte-core's own pins are stale.
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        ready.touch()
    return python


@functools.cache
def measure(python: object, script: str, *arguments: object, turn: int) -> dict:
    """`turn` tells the repeats of one measurement apart."""
    result = subprocess.run(list(map(str, [python, HERE / script, *arguments])), capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])


def compare(kind: str, options: argparse.Namespace) -> Table:
    title, cases = TABLES[kind]
    yield [title, "We use", "The peer uses", "Ours, steps/s", "Peer, steps/s", "Ratio", "Peak MB", "Weights"]
    ratios = []
    for workload, bonus in (case for case in cases if set(options.only) <= set(case)):
        # On MiniGrid the peer's usual envs are the equal ones, so its one measurement serves both tables.
        peer_kind = "usual" if (kind, workload) == ("equal", "minigrid") else kind
        sides = (sys.executable, "our_side.py", kind), (options.python, "peer_side.py", peer_kind)
        ours, peer = zip(
            *(
                [
                    measure(python, script, way, workload, bonus, options.rollouts, turn=turn)
                    for python, script, way in sides
                ]
                for turn in range(options.repeats)
            ),
            strict=True,
        )
        frames = WORKLOADS[workload].frames_per_batch * options.rollouts
        fast, slow = (frames / statistics.median(run["seconds"] for run in side) for side in (ours, peer))
        ratios.append(fast / slow)
        both = [f"{ours[0][key]:,.0f} / {peer[0][key]:,.0f}" for key in ("megabytes", "weights")]
        speeds = [f"{fast:,.0f}", f"{slow:,.0f}", f"{fast / slow:.2f}"]
        yield [f"{workload}, {bonus}", ours[0]["uses"], peer[0]["uses"], *speeds, *both]
    if len(ratios) > 1:
        yield ["Geometric mean", "", "", "", "", f"**{statistics.geometric_mean(ratios):.2f}**", "", ""]


def navix(options: argparse.Namespace) -> Table:
    yield ["NAVIX's PPO with no bonus, on its own JAX envs", "Ours, steps/s", "NAVIX, steps/s", "Ratio"]
    rollouts, turns = 10 * options.rollouts, range(options.repeats)  # These rollouts take a twentieth of a second.
    shape = " ".join(f"{key}={value}" for key, value in SMALL_AGENT.settings.items())
    shape += f" agent.hidden=[{SMALL_AGENT_UNITS}] device=cpu"
    peer = statistics.median(
        measure(options.python, "navix_side.py", rollouts, turn=turn)["steps_per_second"] for turn in turns
    )
    for name, bonus in {"no bonus": "bonus=none agent_of=repeatable_novelty", "the default bonus": ""}.items():
        for way, more in {"": "", f" and `{OVERLAP}`": OVERLAP}.items():
            ours = statistics.median(speed(f"{shape} {bonus} {more}", rollouts).steps_per_second for _ in turns)
            yield [f"Ours with {name}{way}", f"{ours:,.0f}", f"{peer:,.0f}", f"{ours / peer:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"some of {', '.join(TABLES)}, navix; by default all but alone")
    parser.add_argument("--only", nargs="+", default=[], help="the rows that have these words, such as: atari rnd")
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"), help="the peers' virtual environment")
    parser.add_argument("--rollouts", type=int, default=ROLLOUTS, help="that are timed")
    parser.add_argument("--repeats", type=int, default=1, help="of each side, in turn; the median counts")
    options = parser.parse_args()
    options.python = peer_python(options.peers)
    for name in options.tables or ("usual", "equal", "torchrl", "navix"):
        print_table(navix(options) if name == "navix" else compare(name, options))


if __name__ == "__main__":
    main()
