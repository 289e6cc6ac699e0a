"""Runs this library and its peers in turn on the same work, and prints speeds, peak memory and ratios."""

import argparse
import json
import statistics
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

from workloads import WORKLOADS

HERE = Path(__file__).parent
PEERS = {"training": "SB3 + RLeXplore", "ppo": "stock TorchRL", "bonus": "RLeXplore"}
CASES = [
    *(("training", workload, bonus) for workload in WORKLOADS for bonus in ("rnd", "icm", "e3b")),
    ("ppo", "minigrid", "none"),
    *(("bonus", "minigrid", bonus) for bonus in ("rnd", "icm", "e3b", "ride", "ngu", "re3", "disagreement")),
]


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
        ]
        for packages in (same[:1], same + others, ["--no-deps", "rllte-core"]):  # rllte-core's own pins are stale.
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        ready.touch()
    return python


def measure(*command: object) -> dict:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases that have all of these, such as: atari rnd,icm")
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"), help="the peers' virtual environment")
    parser.add_argument("--backend", default="auto", help="our env backend; the peers step the plain Gymnasium envs")
    parser.add_argument("--repeats", type=int, default=3, help="of each side, in turn; the median counts")
    options = parser.parse_args()
    python, ratios = peer_python(options.peers), []
    print("| Work | Peer | Our backend | Ours, steps/s | Peer, steps/s | Ratio | Peak MB | Weights |")
    print("|---" * 8 + "|")
    for case in (case for case in CASES if all(set(word.split(",")) & set(case) for word in options.words)):
        commands = (
            (sys.executable, HERE / "our_side.py", *case, options.backend),
            (python, HERE / "peer_side.py", *case),
        )
        ours, peer = zip(*([measure(*command) for command in commands] for _ in range(options.repeats)), strict=True)
        frames = WORKLOADS[case[1]].frames_per_batch * WORKLOADS[case[1]].timed_rollouts
        fast, slow = (frames / statistics.median(run["seconds"] for run in side) for side in (ours, peer))
        ratios += [fast / slow] * (case[0] == "training")
        both = [f"{ours[0][key]:,.0f} / {peer[0][key]:,.0f}" for key in ("megabytes", "weights")]
        speeds = [f"{fast:,.0f}", f"{slow:,.0f}", f"{fast / slow:.2f}"]
        print("|", " | ".join([" ".join(case), PEERS[case[0]], ours[0]["backend"], *speeds, *both]), "|", flush=True)
    if ratios:
        print(f"\nGeometric mean of the ratios for whole training: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
