"""A sweep on Slurm, through Hydra's launcher, or on Ray.

Other machines get no signal from this one, so each sweep has a folder of its own under `<out>/.launcher`, which holds
its plan and its logs, and a stop file that its jobs watch. The `submitter` process makes that file.
"""

import dataclasses
import importlib.util
import json
import secrets
import shutil
import time
from pathlib import Path

from omegaconf import OmegaConf

from torchrl_explore.errors import require
from torchrl_explore.recipes.run.signals import StopRequest
from torchrl_explore.recipes.sweep import submitter
from torchrl_explore.recipes.sweep.job import Job, ScriptFile
from torchrl_explore.recipes.sweep.places import Planned
from torchrl_explore.recipes.sweep.tether import POLL_SECONDS, Tethered

CORES_PER_JOB = ("hydra.launcher.cpus_per_task", "hydra.launcher.ray.remote.num_cpus")
# At Hydra's 0, a run that reaches the time limit is not requeued.
LAUNCHER_DEFAULTS = {"submitit_slurm": {"hydra.launcher.max_num_timeout": "100"}}
QUIET = ["hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"]


class ClusterLauncher:
    """
    Args:
        options: Hydra's arguments, by key.
        root: the sweep's `out`.
    """

    def __init__(self, options: dict[str, str], root: Path) -> None:
        self.name = options["hydra/launcher"]
        require(self.name != "ray" or importlib.util.find_spec("ray"), "Ray comes with this package's 'cluster' extra")
        self.folder = root / ".launcher" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"
        given = {key.lstrip("+") for key in options}
        added = {f"++{key}": value for key, value in LAUNCHER_DEFAULTS.get(self.name, {}).items() if key not in given}
        quoted = self.folder.as_posix().replace("'", r"\'")
        self.overrides = [f"{key}={value}" for key, value in (options | added).items()]
        self.overrides += [*QUIET, f"hydra.sweep.dir='{quoted}'"]
        config = submitter.hydra_config(self.overrides)
        self.threads = max(1, *(int(OmegaConf.select(config, key) or 1) for key in CORES_PER_JOB))

    def run(self, runs: list[Planned], script: ScriptFile, stop: StopRequest) -> None:
        require(self.name != "submitit_slurm" or shutil.which("sbatch"), "Slurm's sbatch is not on this machine's PATH")
        self.folder.mkdir(parents=True)
        jobs = [Job.prepare(run.given, script, self.folder / f"{i}.yaml", self.threads) for i, run in enumerate(runs)]
        plan = {"launcher": self.name, "overrides": self.overrides, "jobs": [dataclasses.asdict(job) for job in jobs]}
        (self.folder / submitter.PLAN).write_text(json.dumps(plan))
        print(f"logs in {self.folder}", flush=True)
        # In a session of its own it survives whatever ends this process or its group, and then stops the jobs.
        process = Tethered([submitter.__name__, str(self.folder)], start_new_session=True)
        try:
            while process.poll() is None and not stop.requested:
                time.sleep(POLL_SECONDS)
        finally:
            (self.folder / submitter.STOP).touch()
            process.ask_to_stop()
        process.wait()
