"""A quick start for a process that the command has to itself."""

import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Iterator

import psutil

GLANCE_SECONDS = 0.04


def a_core_is_busy() -> bool:
    """It decides only how threads wait, never a result."""
    return sum(psutil.cpu_percent(GLANCE_SECONDS, percpu=True)) > 50


@contextlib.contextmanager
def loading_torch() -> Iterator[None]:
    """For the block that first imports torch. It changes nothing in a program that has done so already."""
    if "torch" in sys.modules:
        yield
        return
    # By default a thread spins for milliseconds while it waits for another, which on a busy machine needs its core.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "0" if a_core_is_busy() else "2000")
    # Modules are never garbage, and searching their million objects for some takes a second, and again at the exit.
    gc.disable()
    # Triton, which comes with torch, then lists its own as leaks while Python shuts down, after the last exit handler.
    atexit.register(lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 2))
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
