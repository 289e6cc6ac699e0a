"""The process that hands a sweep's jobs to Slurm or Ray, and stops them when the sweep is stopped or dies."""

import functools
import importlib
import json
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from torchrl_explore.errors import SettingError
from torchrl_explore.recipes.settings.limits import shortened
from torchrl_explore.recipes.sweep.job import Job
from torchrl_explore.recipes.sweep.remote import run_job
from torchrl_explore.recipes.sweep.tether import POLL_SECONDS

PLAN, STOP = "plan.json", "stop"
# Laid out as in Hydra's Ray plugin, whose own cloudpickle fails on Python 3.14. "auto" starts no cluster.
RAY_OPTIONS = {"ray": {"init": {"address": "auto"}, "remote": {}}}


def hydra_config(overrides: list[str]) -> DictConfig:
    ConfigStore.instance().store("ray", RAY_OPTIONS, group="hydra/launcher")
    with hydra.initialize(version_base="1.3", job_name="torchrl-explore"):
        try:
            return hydra.compose(overrides=overrides, return_hydra_config=True)
        except HydraException as error:
            hint = "the Slurm launcher comes with this package's 'cluster' extra"
            raise SettingError(f"{str(error).splitlines()[0]} ({hint})") from error


def multirun(task: functools.partial, count: int, overrides: list[str]) -> None:
    """The one use of Hydra's internals. `hydra.main` reads sys.argv, with a parser that Python 3.14 rejects."""
    with hydra.initialize(version_base="1.3", job_name="torchrl-explore"):
        runner: Any = GlobalHydra.instance().hydra
        runner.multirun(None, task, [f"+run=range({count})", *overrides])


def run_on_ray(task: functools.partial, count: int, overrides: list[str]) -> None:
    ray = importlib.import_module("ray")
    options: Any = OmegaConf.to_object(hydra_config(overrides).hydra.launcher.ray)
    with ray.init(**options["init"]):
        remote = ray.remote(lambda run: task(OmegaConf.create({"run": run}))).options(**options["remote"])
        results = [remote.remote(run) for run in range(count)]
        ray.wait(results, num_returns=count)  # One that fails must not end the others.
        ray.get(results)


def main(folder: Path) -> None:
    plan, stop_file = json.loads((folder / PLAN).read_text()), folder / STOP
    signal.signal(signal.SIGTERM, lambda *_: stop_file.touch())
    if stop_file.exists():
        return
    queue = None
    if plan["launcher"] == "submitit_slurm":
        from torchrl_explore.recipes.sweep.slurm import SlurmQueue

        queue = SlurmQueue(hydra_config(plan["overrides"]).hydra.launcher.submitit_folder)
    jobs = [Job(**job) for job in plan["jobs"]]
    task = functools.partial(run_job, jobs, stop_file, plan["launcher"].startswith("submitit"))
    run_all = run_on_ray if plan["launcher"] == "ray" else multirun

    def launch() -> None:
        try:
            run_all(task, len(jobs), plan["overrides"])
        except Exception as error:
            if not stop_file.exists():
                print(f"the launcher failed: {type(error).__name__}: {shortened(error, 500)}", file=sys.stderr)

    # The main thread stays free for signals, whose handlers Ray would otherwise replace.
    launching = threading.Thread(target=launch, daemon=True)
    launching.start()
    while launching.is_alive() and not stop_file.exists():
        time.sleep(POLL_SECONDS)
    if queue is None:
        return launching.join()
    while launching.is_alive() and not queue.ids:
        time.sleep(POLL_SECONDS)
    # Not Hydra's word: it gives up at the first job that fails, while others still run.
    queue.wait_until_empty(stop_file)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
