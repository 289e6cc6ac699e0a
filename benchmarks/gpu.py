"""Times runs and single gradient steps on a GPU, within six minutes. It needs neither a network nor envpool."""

import argparse
import itertools
import subprocess
import sys
import time
from collections.abc import Callable

import torch
from commands import Table, print_table, speed
from tensordict.nn import CudaGraphModule

from torchrl_explore import make_env
from torchrl_explore.precision import full_precision
from torchrl_explore.recipes import build, ppo
from torchrl_explore.recipes.settings.compose import compose

BUDGET, RUN_PATIENCE, STEP_PATIENCE = 360, 25, 60  # Seconds.
GAME = "ALE/Qbert-v5"
ATARI = f"env={GAME} backend=gymnasium bonus=tecle"
GPU_ALONE = [
    f"{ATARI} precision=float32",
    f"{ATARI} num_envs=256 rollout_length=32 minibatch_size=2048",
    f"{ATARI} preset=paper",
]
BESIDE_THE_CPU = [
    ATARI,
    f"env={GAME} backend=gymnasium",
    "env_options.view=rgb",
    "env=maze bonus=byol_hindsight",
    "noise=shuffle",
    "env=CartPole-v1",
]
MODES = ("eager", "CUDA graph", "torch.compile")


def gradient_step(mode: str, precision: str, device: torch.device, repeats: int = 50) -> float:
    """Seconds for PPO's loss and its gradient, on one minibatch of Atari's fast preset."""
    settings = compose({"env": GAME, "bonus.name": "tecle", "precision": precision})
    env = make_env(GAME, 8, seed=0, backend="gymnasium", device=device)
    agent = build.policy(settings, env)
    with torch.no_grad():
        batch = env.rollout(settings.minibatch_size // 8, agent, break_when_any_done=False)
        batch = ppo.make_advantage(settings, agent)(batch.set(("next", "intrinsic_reward"), batch["next", "reward"]))
    minibatch = batch.select(*agent.training_keys, strict=False).reshape(-1, 1)
    loss, weights = ppo.make_loss(settings, agent).to(device), list(agent.parameters())
    if mode == "torch.compile":
        agent.encoder.compile()

    def step(frames: torch.Tensor) -> tuple[torch.Tensor, ...]:
        report = loss(minibatch.replace(observation=frames))
        return torch.autograd.grad([value for name, value in report.items() if name.startswith("loss_")], weights)

    call = CudaGraphModule(step, warmup=3) if mode == "CUDA graph" else step
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    torch.backends.cudnn.benchmark = True
    with full_precision(device):
        for count in (5, repeats):  # The first round warms up.
            start = time.perf_counter()
            for _ in range(count):
                call(minibatch["observation"])
            wait()
    return (time.perf_counter() - start) / repeats


def attempt(measure: Callable[[float], str], patience: float, deadline: float) -> str:
    """A failure is reported in its cell, so that the other rows are still measured."""
    if (left := deadline - time.monotonic()) < 10:
        return "no time left"
    try:
        return measure(min(patience, left))
    except (RuntimeError, TimeoutError, subprocess.SubprocessError) as error:
        return f"failed: {type(error).__name__}"


def runs(device: str, deadline: float) -> Table:
    def cell(arguments: str) -> str:
        return attempt(lambda wait: f"{speed(arguments, patience=wait).steps_per_second:,.0f}", RUN_PATIENCE, deadline)

    yield ["`torchrl-explore train …`, steps/s", "GPU", "CPU"]
    for case in BESIDE_THE_CPU + GPU_ALONE:
        on_device = cell(f"{case} device={device}")
        yield [f"`{case}`", on_device, cell(f"{case} device=cpu") if case in BESIDE_THE_CPU else ""]


def steps(device: str, deadline: float) -> Table:
    yield ["One gradient step of Atari's agent", "Precision", "ms"]
    for mode, precision in itertools.product(MODES, ("float32", "bfloat16")):
        command = [sys.executable, __file__, "--device", device, "--step", mode, precision]

        def measure(patience: float, command: list[str] = command) -> str:
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=patience).stdout
            return output.split()[-1]

        yield [mode, precision, attempt(measure, STEP_PATIENCE, deadline)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--step", nargs=2, metavar=("MODE", "PRECISION"), help="time one kind of gradient step only")
    options = parser.parse_args()
    device = torch.device(options.device)
    if device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device, so there is nothing to measure")
    if options.step:
        return print(f"{gradient_step(*options.step, device) * 1000:.2f}")
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU", "with torch", torch.__version__, "\n")
    deadline = time.monotonic() + BUDGET
    for table in (runs, steps):
        print_table(table(options.device, deadline))


if __name__ == "__main__":
    main()
