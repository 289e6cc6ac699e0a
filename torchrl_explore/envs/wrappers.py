"""Gymnasium wrappers from text such as `ClipReward(0, 1)` or `my_module:Wrapper`. The text is read, never run."""

import ast
import functools
import importlib
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym

from torchrl_explore.envs.registry import making
from torchrl_explore.errors import SettingError, require, require_choice

Wrap = Callable[[gym.Env], gym.Env]
Wrappers = str | Wrap | Sequence[str | Wrap] | None
CALL = re.compile(r"\s*(?:(?P<module>[\w.]+):)?(?P<name>[\w.]+)\s*(?P<arguments>\(.*\))?\s*", re.DOTALL)
EXAMPLE = "such as ['FlattenObservation', 'ClipReward(0, 1)', 'my_module:Wrapper(size=3)']"
UNFIT = {
    "NormalizeObservation": "its statistics are not saved, so an evaluation would see other observations than training",
    "NormalizeReward": "the returns that a run reports would not be the env's; balance=auto scales the reward",
    "RecordVideo": "every copy of the env would write the same files; use evaluate --gif",
}


def read_wrappers(wrappers: Wrappers) -> list[Wrap]:
    listed = wrappers if isinstance(wrappers, list | tuple) else [] if wrappers is None else [wrappers]
    return [each if callable(each) else read_wrapper(each) for each in listed]


def read_wrapper(text: Any) -> Wrap:
    call = CALL.fullmatch(text) if isinstance(text, str) else None
    if call is None:
        raise SettingError(f"cannot read the wrapper {text!r:.80}: give a list of names or calls, {EXAMPLE}")
    try:
        parsed: Any = ast.parse(f"wrapper{call['arguments'] or '()'}", mode="eval").body
        require(isinstance(parsed.func, ast.Name) and all(each.arg for each in parsed.keywords), "not one plain call")
        arguments = [ast.literal_eval(each) for each in parsed.args]
        options = {each.arg: ast.literal_eval(each.value) for each in parsed.keywords}
    except SyntaxError, ValueError, TypeError, AttributeError, RecursionError:
        raise SettingError(f"the wrapper {text!r:.80} must have plain Python values as its arguments") from None
    return functools.partial(call_on, find_wrapper(call["module"], call["name"]), arguments, options)


def call_on(wrapper: Callable[..., gym.Env], arguments: list[Any], options: dict[str, Any], env: gym.Env) -> gym.Env:
    return wrapper(env, *arguments, **options)


def find_wrapper(module: str | None, name: str) -> Callable[..., gym.Env]:
    if module:
        with making(f"{module}:{name}", AttributeError, ValueError, what="find the wrapper"):
            return getattr(importlib.import_module(module), name)
    own: dict[str, Any] = {name: cls for name, cls in vars(gym.wrappers).items() if inspect.isclass(cls)}
    name = name.removeprefix("gymnasium.wrappers.")
    require("." not in name, f"write a wrapper from outside Gymnasium as {':'.join(name.rsplit('.', 1))}")
    require_choice("Gymnasium wrapper", name, own)
    require(name not in UNFIT, f"the wrapper {name} cannot be used: {UNFIT.get(name)}")
    return own[name]


def wrapped(env: gym.Env, wrappers: Sequence[Wrap]) -> gym.Env:
    """The first wrapper is the innermost."""
    for number, wrap in enumerate(wrappers, 1):
        with making(str(number), ValueError, AssertionError, LookupError, AttributeError, what="apply wrapper number"):
            env = wrap(env)
        require(isinstance(env, gym.Env), f"wrapper number {number} returned a {type(env).__name__}, not an env")
    return env
