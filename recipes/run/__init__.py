"""Everything around a recipe's loop: checks, resuming, metrics, checkpoints, evaluation and stopping."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import torch
from tensordict import TensorDictBase
from torchrl.collectors import Collector
from torchrl.envs import Compose, Transform

from torchrl_explore.checkpoints import checkpoint_paths, save_checkpoint
from torchrl_explore.encoders.inputs import measure_inputs
from torchrl_explore.errors import Interrupted, require
from torchrl_explore.precision import acting_in_float32, precision_of
from torchrl_explore.recipes import build
from torchrl_explore.recipes.run import collecting, process, saving, work
from torchrl_explore.recipes.run.best import BestPolicy
from torchrl_explore.recipes.run.evaluation import evaluate
from torchrl_explore.recipes.run.logbook import Logbook, Reports
from torchrl_explore.recipes.run.metrics import CheckFinite, Row, Tracker, ended_by
from torchrl_explore.recipes.run.plan import Plan
from torchrl_explore.recipes.run.signals import StopRequest
from torchrl_explore.recipes.run.source import Collected, batch_source
from torchrl_explore.recipes.seeding import seed_generators
from torchrl_explore.recipes.settings.keys import Flat
from torchrl_explore.recipes.settings.preflight import spaces_of
from torchrl_explore.recipes.settings.request import Request
from torchrl_explore.spaces import Spaces
from torchrl_explore.state import derive_seed
from torchrl_explore.transforms.balance import Balance
from torchrl_explore.transforms.coverage import VisitCounts


class Run:
    """A recipe builds its networks from `settings` and `env`, collects from `envs`, and loops over `batches`.

    Nothing is written until that loop starts, so a bad setting leaves no trace. Call the recipe inside
    `with Run(...) as run`, which finishes a loop that was left early and restores the process's state.

    Args:
        request: or just the settings, by dotted key.
        callback: gets each row of metrics. If it returns true, the run is saved, evaluated and ended.
    """

    def __init__(self, request: Request | Flat, callback: Callable[[Row], object] | None = None) -> None:
        self.parts: saving.Parts = {}
        self.summary: dict[str, Any] = {}
        self.seconds = 0.0
        self._callback, self._called_off = callback, False
        self._reports, self._stop = Reports(), StopRequest()
        self._open_row: Row | None = None  # Of the batch that the recipe is learning from.
        self._unmeasured: TensorDictBase | None = None
        self._failure: BaseException | None = None
        self._loop, self._signals = contextlib.ExitStack(), contextlib.ExitStack()
        with contextlib.ExitStack() as undo:
            process.keep_generators(undo)
            self._set_up(Plan(request if isinstance(request, Request) else Request(request)), undo)
            self._undo = undo.pop_all()

    def _set_up(self, plan: Plan, undo: contextlib.ExitStack) -> None:
        self._plan, self.folder = plan, plan.folder
        self._checkpoints = checkpoint_paths(self.folder.path)
        self._start = plan.check()
        self.settings = settings = plan.settings
        self.device = work.choose_device(settings)
        # Simulators take their number of threads from torch's. `batches` lowers it where the networks are small.
        self.threads = settings.threads or torch.get_num_threads()
        process.prepare(undo, self.device, self.threads)
        seed_generators(derive_seed(settings.seed, build.WEIGHTS))
        saved = spaces_of(self._start)
        # A resumed run gets new episodes, not its first ones again.
        done = self._start["frames"] if self._start and self._checkpoints else 0
        seed = derive_seed(settings.seed, build.TRAINING, done)
        env = build.env(settings, 1 if settings.workers else settings.num_envs, seed, self.device, saved=saved)
        self.env = collecting.for_training(env, settings)
        undo.callback(self.env.close, raise_if_closed=False)
        # The recipe may append transforms of its own, so these describe the env as the settings make it.
        self._spaces, self._stock_transforms = Spaces.from_env(self.env), len(self.env.transform)
        if saved and self._checkpoints:
            saving.require_same_spaces(saved, self._spaces, self.folder.path)
        self.envs = collecting.worker_envs(settings, seed) or self.env
        self.collector_options = collecting.collector_options(settings)
        self.tracker = Tracker(self.env, settings.num_envs, settings.map)
        self.coverage = VisitCounts(settings.coverage_frames)
        self.balance = Balance(gamma=settings.gamma, yielding=settings.bonus.yielding)
        self._balanced = settings.balance == "auto" and settings.extrinsic_weight > 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._undo, self._loop:
            if error_type is None:
                self.finish()

    # What a recipe uses.

    @property
    def frames(self) -> int:
        return self.tracker.frames

    @property
    def bonus_weight(self) -> float:
        return self.settings.bonus.weight_at(self.frames) * self.balance.bonus_share

    @property
    def lr(self) -> float:
        """The agent's learning rate for the current batch."""
        return self.settings.lr_at(self.frames - self.settings.frames_per_batch)

    def postproc(self, *transforms: Transform) -> Compose:
        """`transforms`, after the run's own checks and counts. They stay on their device."""
        join = [functools.partial(collecting.join_workers, device=self.device)] if self.settings.workers else []
        counts = [self.coverage] if self.settings.coverage_frames else []
        return collecting.Postproc(self._use_all_threads, *join, CheckFinite(), *counts, *transforms)

    def record(self, report: Mapping[str, Any], prefix: str = "") -> None:
        """Takes numbers or tensors, such as a minibatch's losses. Their means go into the batch's row of metrics."""
        self._reports.add(report, prefix)

    def batches(self, collector: Collector, **parts: Any) -> Iterator[TensorDictBase]:
        """Yields scored batches until the run is over, then calls `finish`.

        A `break` and an exception look alike from in here, so after either it saves nothing by itself.

        Args:
            parts: all that has a `state_dict` to keep, with at least `policy`.
        """
        require(not self.parts, "a recipe calls run.batches once: to go on after a break, keep what it returned")
        with self._ending_on_failure():
            self._begin(collector, parts)
            source = batch_source(collector, self.env, parts["policy"], self.settings, self._loop)
        while not (self.summary or self._ended_by() or self._stop.requested):
            with self._ending_on_failure():
                batch = self._collect(source)
            yield batch
            del batch
            with self._ending_on_failure():
                self._close_batch()
        self.finish()

    def finish(self) -> None:
        """Saves, evaluates and fills `summary`. After a `break`, call it if you need that before the recipe returns."""
        if self._failure is not None:
            raise self._failure
        if self.summary:
            return
        require(self.parts, "the recipe never looped over run.batches")
        with self._ending_on_failure(), self._loop:
            if self._open_row is not None:
                self.tracker.recipe_budget = self.settings.frames
                self._close_batch()
            if self._stop.requested:
                raise Interrupted(self._stop.signal_name)
            self._signals.close()  # All is saved, so a signal may now end the evaluation at once.
            self.summary = self._summarise()

    # The loop's steps.

    @contextlib.contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._failure = error
            self._loop.close()
            raise

    def _ended_by(self) -> str | None:
        return ended_by(self.tracker.progress(), self.settings) or ("callback" if self._called_off else None)

    def _use_all_threads(self, batch: TensorDictBase) -> TensorDictBase:
        torch.set_num_threads(self.threads)
        return batch

    def _begin(self, collector: Collector, parts: saving.Parts) -> None:
        settings, folder, plan = self.settings, self.folder, self._plan
        self._loop.callback(collector.shutdown)
        require("policy" in parts, "run.batches needs the policy: run.batches(collector, policy=...)")
        self.collector, self.parts = collector, parts | {"tracker": self.tracker, "coverage": self.coverage}
        self.parts |= {"balance": self.balance} if self._balanced else {}
        self._networks = [parts[name] for name in ("policy", "bonus") if isinstance(parts.get(name), torch.nn.Module)]
        self.threads = work.choose_threads(settings, self._networks, self.threads)
        self.collection_threads = 1 if collecting.steps_are_small(self.env) else self.threads
        self._restore()
        self._loop.callback(folder.lock().release)
        require(
            (checkpoint_paths(folder.path), folder.holds_run()) == (self._checkpoints, not plan.new),
            f"another process has just trained in '{folder.path}': run the command again",
        )
        if threading.current_thread() is threading.main_thread():
            self._loop.enter_context(self._signals).enter_context(self._stop)
        own = [] if settings.workers else collecting.added_transforms(collector, self._stock_transforms)
        self._evaluate = acting_in_float32(parts["policy"])(
            functools.partial(evaluate, settings, parts["policy"], self.device, own)
        )
        self._best = BestPolicy(parts["policy"], folder.path, self._evaluate, settings.eval.model_dump())
        if self._ended_by():
            plan.require_own_result()
        folder.rewind_metrics(self.frames)
        if self._checkpoints:
            self._best.load()
        if not self._ended_by():
            if not self._checkpoints:
                folder.unsaved.touch()
            folder.write_config(settings, plan.given, plan.recipe, [type(each).__name__ for each in own])
            folder.remove_summary()
            self._logbook = Logbook(settings, folder, self.frames, self._loop)
        self._saved_at = self._lap = time.perf_counter()

    def _restore(self) -> None:
        start, self._start = self._start, None
        if start and not self._checkpoints:
            saving.start_from(self.parts, start, self.settings)
        elif start:
            saving.resume(self.parts, start, self.folder.path)
            self.seconds = start["seconds"]
            if self.settings.workers or not collecting.restore_collector(self.collector, start["collector"]):
                self.tracker.episodes.running = {}
            seed_generators(derive_seed(self.settings.seed, build.WEIGHTS, self.frames))  # Those that were not saved.
            saving.resume_generators(start)

    def _collect(self, source: Callable[[], Collected]) -> TensorDictBase:
        torch.set_num_threads(self.collection_threads)
        self._frames_before, (batch, infos) = self.frames, source()
        self._open_row = self.tracker.add(self._use_all_threads(batch), infos)
        agent = self.settings.agent
        self._unmeasured = batch.copy() if agent.standardize or agent.center_images else None
        if self._balanced:
            self._open_row["reward_scale"] = self.balance.rescale(batch)
        if not self.settings.eval.every and self.tracker.episodes_ended:
            self._best.consider_training(self.frames, self.tracker.latest_return())
        return batch

    def _close_batch(self) -> None:
        measured, self._open_row, settings = self._open_row, None, self.settings
        if measured is None:
            return
        if self._unmeasured is not None:  # Only now, so that the policy learns in the units in which it acted.
            measure_inputs(self.parts["policy"], self._unmeasured)
            self._unmeasured = None
        recorded = self._reports.take_means()
        self.seconds += time.perf_counter() - self._lap
        row = {"frames": self.frames, "seconds": self.seconds} | measured
        row |= {"bonus_weight": self.bonus_weight, "eval_return": None} | recorded
        if evaluated := self._crossed(settings.eval.every):
            figures = self._evaluate()
            row["eval_return"] = figures["eval_return"]
            self._best.consider_evaluated(self.frames, self.tracker.latest_return(), figures)
        self._logbook.show(row)
        if evaluated or not settings.log_every or self._crossed(settings.log_every) or self._ended_by():
            self._logbook.write(row)
            self.tracker.unlogged_returns.clear()
            self._call_back(row)
        self._lap = time.perf_counter()
        if self._ended_by() or self._stop.requested or self._lap - self._saved_at >= settings.checkpoint_seconds:
            self._save()

    def _crossed(self, interval: int) -> bool:
        return bool(interval) and self._frames_before // interval < self.frames // interval

    def _call_back(self, row: Row) -> None:
        try:
            self._called_off = bool(self._callback and self._callback(row))
        except Exception:  # A tuner prunes by raising, and the weights are whole.
            self._save()
            raise

    def _save(self) -> None:
        state = saving.learned_state(self.parts) | {
            "collector": None if self.settings.workers else collecting.collector_state(self.collector),
            "spaces": self._spaces.state_dict(),
            "bonus_name": self.settings.bonus.name,
            "seconds": self.seconds,
        }
        self.folder.sync_metrics()
        self.tracker.write_map(self.folder.path)
        self._best.save()
        save_checkpoint(self.folder.path, self.frames, state)
        self.folder.unsaved.unlink(missing_ok=True)
        self._saved_at = time.perf_counter()

    def _summarise(self) -> dict[str, Any]:
        summary = self.folder.intact_summary()
        if summary and summary["frames"] == self.frames and self.folder.is_finished(self.settings):
            return summary
        figures = self._evaluate()
        self._best.consider_evaluated(self.frames, self.tracker.latest_return(), figures)
        summary = {"frames": self.frames, "seconds": self.seconds, "steps_per_second": self.frames / self.seconds}
        summary |= {"ended_by": self._ended_by(), "policy": "last"} | figures | self._best.summary()
        summary |= {"precision": precision_of(*self._networks)}
        summary |= self.tracker.summary() | {"eval": self.settings.eval.model_dump()}
        self._best.save()
        if self.settings.coverage_frames:
            rows = (",".join(map(str, row)) + "\n" for row in self.coverage.table().tolist())
            self.folder.write(self.folder.path / "coverage.csv", "".join(rows))
        self.folder.write_summary(summary)
        return summary
