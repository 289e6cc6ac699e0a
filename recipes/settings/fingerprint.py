"""Tells one env factory from another, by the user's code that it reaches and the values that this code reads.

The rest of its file does not count, because that is often the script that sets `frames` and `seed`.
"""

import contextlib
import dis
import functools
import hashlib
import inspect
import itertools
import re
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from torchrl_explore.recipes.settings.factories import EnvFactory
from torchrl_explore.recipes.settings.source import digest, module_files, texts_from

MOST_VALUES = 20_000  # The nearest ones. A large package that is installed in place counts as the user's code.
PLAIN = int | float | str | bytes | None
SUBSCRIPT = ("BINARY_OP", 26)  # The instruction for `a[b]`.
Instruction = tuple[str, Any]


def fingerprint(factory: EnvFactory) -> str:
    """Leaves out what building an env changes, such as a count of calls."""
    before = dict(facts(factory))
    with contextlib.suppress(Exception):  # Building it for the run will name the fault.
        factory().close()
    after = dict(facts(factory))
    changed = tuple(f"{place}/" for place, text in before.items() if after.get(place) != text)
    return digest(f"{place} {text}" for place, text in before.items() if not f"{place}/".startswith(changed))


def facts(factory: EnvFactory) -> Iterator[tuple[str, str]]:
    """A text for each value that the factory reaches, with the way there."""
    values: list[tuple[str, Any]] = [("", factory)]
    seen: dict[int, str] = {}
    for place, value in itertools.islice(values, MOST_VALUES):
        if isinstance(value, PLAIN):
            yield place, repr(value)
        elif not isinstance(value, tuple) and seen.setdefault(id(value), place) != place:
            yield place, seen[id(value)]
        else:
            text, parts = taken_apart(value)
            yield place, text
            values += [(f"{place}/{name}", part) for name, part in parts.items()]


def taken_apart(value: Any) -> tuple[str, Mapping[Any, Any]]:
    """What a value is, and the values within it."""
    match value:
        case torch.Tensor():
            return "tensor", {"array": value.detach().cpu().double().numpy()}
        case np.ndarray() if value.dtype != object:
            return f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}", {}
        case list() | tuple() if all(isinstance(part, PLAIN) for part in value):
            return repr(value), {}
        case list() | tuple() | np.ndarray():
            return f"{len(value)} values", dict(enumerate(value))
        case set() | frozenset():
            return "set", {"values": sorted(value, key=repr)}
        case Mapping():
            return "mapping", {"pairs": list(value.items())}
        case functools.partial():
            return "partial", {"function": value.func, "arguments": value.args, "keywords": value.keywords}
        case types.MethodType():
            return "method", {"function": value.__func__, "self": value.__self__}
        case staticmethod() | classmethod() | property():
            return "member", {"function": value.fget if isinstance(value, property) else value.__func__}
        case types.FunctionType():
            return function_apart(value)
        case types.ModuleType():
            return value.__name__, {"code": users_code(value.__name__)}
        case type() if is_users(value.__module__):
            members = {name: part for name, part in vars(value).items() if callable(part) or name[:2] != "__"}
            return value.__name__, members | {"bases": value.__bases__}
        case _ if is_users(type(value).__module__):
            slots = [name for name, part in inspect.getmembers(type(value)) if inspect.ismemberdescriptor(part)]
            held = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
            return "object", held | {"type": type(value)}
    inner = {"spec": value.spec} if isinstance(value, gym.Env) else {"wrapped": getattr(value, "__wrapped__", None)}
    return re.sub(r"0x[0-9a-fA-F]+", "", repr(value)), inner


def function_apart(function: types.FunctionType) -> tuple[str, Mapping[str, Any]]:
    code, enclosed = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Not yet assigned.
            enclosed[name] = cell.cell_contents
    parts: dict[str, Any] = {"defaults": function.__defaults__, "keyword defaults": function.__kwdefaults__}
    if not is_users(function.__module__):
        return f"{function.__module__}.{function.__qualname__}", parts | enclosed
    steps = list(instructions(code))
    scopes = {"LOAD_DEREF": enclosed, "LOAD_GLOBAL": function.__globals__, "LOAD_NAME": function.__globals__}
    for at, (operation, name) in enumerate(steps):
        if operation in scopes:
            parts[f"{name} at {at}"] = part_read(scopes[operation].get(name), steps[at + 1 :])
        elif operation == "IMPORT_NAME":
            parts[f"import {name}"] = users_code(name)
    return repr(steps), parts


def part_read(value: Any, following: list[Instruction]) -> Any:
    """Of `args.size` or `config["size"]` only the size, because the same object may hold the run's seed."""
    with contextlib.suppress(AttributeError, LookupError, TypeError):
        match following[:2]:
            case [("LOAD_ATTR", name), *_] if not inspect.isbuiltin(part := getattr(value, name)):
                return part_read(part, following[1:])
            case [("LOAD_CONST" | "LOAD_SMALL_INT", key), step] if step == SUBSCRIPT:
                if isinstance(value, Mapping) and key in value:
                    return part_read(value[key], following[2:])
    return value


def instructions(code: types.CodeType) -> Iterator[Instruction]:
    """Bytecode, because the source of a lambda or of a notebook's cell cannot always be found."""
    for step in dis.get_instructions(code):
        if inspect.iscode(step.argval):
            yield from instructions(step.argval)
        elif step.opname not in ("NOP", "EXTENDED_ARG"):
            yield step.opname, sorted(map(repr, step.argval)) if isinstance(step.argval, frozenset) else step.argval


def is_users(module: str | None) -> bool:
    """Installed packages go by their names, so that a run resumes after an upgrade."""
    if is_built_in(str(module)):
        return False
    file = getattr(sys.modules.get(str(module)), "__file__", None)
    return module == "__main__" or not (file and is_installed(Path(file)))


def is_built_in(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names or module.partition(".")[0] == "torchrl_explore"


def is_installed(file: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def users_code(module: str) -> list[str]:
    files = [] if is_built_in(module) else module_files([module])
    return [text for file in files if not is_installed(file) for text in texts_from(file)]
