"""Keeps the bonus out of the episode returns that a monitor logs, when the monitor is outside the bonus's wrapper."""

import inspect
from typing import Any, Self

import numpy as np


class Settled(np.ndarray):
    """Returns that already include this step's reward, so that the monitor's `+=` leaves them as they are."""

    def __iadd__(self, rewards: Any) -> Self:  # type: ignore[misc, override]
        return self


class OuterMonitors:
    """Sums the env's own rewards for each monitor of class `kind` around a wrapper.

    Args:
        link: the attribute under which a wrapper of that library holds what it wraps.
    """

    def __init__(self, kind: type, link: str) -> None:
        self.kind, self.link = kind, link
        self.monitors: list[Any] = []

    def find(self, wrapper: object) -> None:
        """Call it in a reset. A wrapper has no link to those around it, but their resets are on the call stack."""
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            caller = frame.f_locals.get("self") if frame.f_code.co_name == "reset" else None
            if isinstance(caller, self.kind) and caller not in self.monitors and self._wraps(caller, wrapper):
                self.monitors.append(caller)

    def _wraps(self, outer: object, wrapper: object) -> bool:
        return outer is wrapper or (self.link in vars(outer) and self._wraps(vars(outer)[self.link], wrapper))

    def add(self, rewards: np.ndarray) -> None:
        """Call it in a step, with the env's own rewards."""
        for monitor in self.monitors:
            returns = np.asarray(monitor.episode_returns)
            monitor.episode_returns = (returns + rewards).astype(returns.dtype).view(Settled)
