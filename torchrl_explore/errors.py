"""The errors that users are meant to see, and helpers that word them."""

import difflib
from collections.abc import Iterable


class SettingError(ValueError):
    """A name, option or placement that cannot work. The message is one line and names the cause."""


class Diverged(RuntimeError):
    """A value that is not finite has appeared in a run."""


class Interrupted(Exception):
    """A signal stopped a run after it had saved. The argument is the signal's name."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise SettingError(message)


def unknown(kind: str, name: object, known: Iterable[str]) -> SettingError:
    """An error for a name that is not among `known`, with its near matches, or all of a short list."""
    by_lower = {choice.lower(): choice for choice in known}
    near = [by_lower[match] for match in difflib.get_close_matches(str(name).lower(), by_lower, n=3)]
    if near:
        return SettingError(f"unknown {kind} '{name}'; did you mean {', '.join(near)}?")
    choices = f"; choose from {', '.join(by_lower.values())}" if 0 < len(by_lower) <= 40 else ""
    return SettingError(f"unknown {kind} '{name}'{choices}")


def require_choice(kind: str, name: object, known: Iterable[str]) -> None:
    known = list(known)
    if name not in known:
        raise unknown(kind, name, known)


def require_positive(**values: float) -> None:
    for name, value in values.items():
        require(0 < value < float("inf"), f"{name} must be above 0, not {value}")


def require_non_negative(**values: float) -> None:
    for name, value in values.items():
        require(0 <= value < float("inf"), f"{name} must be 0 or more, not {value}")


def require_fraction(**values: float) -> None:
    for name, value in values.items():
        require(0 <= value <= 1, f"{name} must be between 0 and 1, not {value}")
