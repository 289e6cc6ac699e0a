"""Gets a run its next batch: in turn with learning, or from workers that collect while the learner is busy."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from tensordict import TensorDictBase
from torch import nn
from torchrl.collectors import Collector
from torchrl.envs import TransformedEnv

from torchrl_explore.envs.infos import Numbers
from torchrl_explore.recipes.run import collecting
from torchrl_explore.recipes.run.metrics import ended_infos
from torchrl_explore.recipes.settings import Settings

Collected = tuple[TensorDictBase, list[Numbers]]  # A batch, and the `info` of the episodes that ended in it.


def batch_source(
    collector: Collector, env: TransformedEnv, policy: nn.Module, settings: Settings, ending: contextlib.ExitStack
) -> Callable[[], Collected]:
    """A function that gives the next scored batch. `ending` must close before the collector shuts down."""
    batches = iter(collector)

    def send_weights() -> None:
        if settings.workers:
            collecting.send_weights(collector, policy, settings.worker_backend)

    def collect() -> Collected:
        return next(batches), ended_infos(env, collector if settings.workers else None)

    def in_turn() -> Collected:
        send_weights()
        return collect()

    if not settings.overlap:
        return in_turn
    # The workers write each batch into the same memory, so the thread only copies it.
    score, collector.postproc = collector.postproc, TensorDictBase.clone
    return ending.enter_context(contextlib.closing(Overlap(send_weights, collect, score)))


class Overlap:
    """Each batch but the first comes from a policy that is one update old, whatever the timing, so seeds repeat.

    Args:
        send_weights: gives the workers the policy as it is now.
        collect: waits for the workers' next batch. It runs in a thread, and must not touch what the learner does.
        score: the collector's `postproc`, which runs in the learner's thread.
    """

    def __init__(
        self,
        send_weights: Callable[[], None],
        collect: Callable[[], Collected],
        score: Callable[[TensorDictBase], TensorDictBase],
    ) -> None:
        self.send_weights, self.collect, self.score = send_weights, collect, score
        self.thread = ThreadPoolExecutor(1)
        self.coming: Future[Collected] | None = None

    def __call__(self) -> Collected:
        batch, infos = (self.coming or self._order()).result()
        self.coming = self._order()
        return self.score(batch), infos

    def _order(self) -> Future[Collected]:
        self.send_weights()
        return self.thread.submit(self.collect)

    def close(self) -> None:
        """Waits for the batch that is under way, and drops it."""
        self.thread.shutdown()
