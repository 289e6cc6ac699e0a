"""The source code behind a run, so that an edited recipe is never taken for the one that a folder holds."""

import ast
import functools
import hashlib
import importlib.metadata
import importlib.util
import inspect
import os
import re
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from torchrl_explore.errors import require
from torchrl_explore.recipes.settings import Settings

RECIPES = {"ppo": "ppo", "vmpo": "ppo", "dqn": "dqn", "sac": "sac"}  # The packaged recipe of each algorithm.
installed_version = functools.cache(importlib.metadata.version)
PACKAGED = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Program:
    """The file that was run, and the recipe that it handed to `cli.run_recipe`. As a path, it is that file."""

    file: str
    recipe: Callable[..., None]

    def __fspath__(self) -> str:
        return self.file


Script = str | os.PathLike[str] | Callable[..., None] | None  # A recipe's file or function. None is the packaged one.


class RecipeRecord(BaseModel):
    """Digests of a recipe, and of the module of a user's own bonus. Comments and formatting do not count."""

    name: str
    digest: str
    packaged_in: str | None = None  # The release, if it is one of this package's recipes.
    bonus_digest: str | None = None

    @property
    def label(self) -> str | None:
        """What sets its runs apart from those of the packaged code, if anything."""
        parts = [] if self.packaged_in else [f"{self.name}@{self.digest[:8]}"]
        return " ".join(parts + ([f"bonus@{self.bonus_digest[:8]}"] if self.bonus_digest else [])) or None

    def change_since(self, saved: RecipeRecord) -> str | None:
        """Why this code may not go on with a run of `saved`. A packaged recipe may, from one release to the next."""
        upgraded = self.packaged_in and saved.packaged_in and self.packaged_in != saved.packaged_in
        if self.digest != saved.digest and not upgraded:
            edited = self.name == saved.name
            return f"{saved.name} before it was edited" if edited else f"another recipe, {saved.name}"
        return "its bonus before that was edited" if self.bonus_digest != saved.bonus_digest else None


def identify(settings: Settings, script: Script) -> RecipeRecord:
    packaged = PACKAGED / f"{RECIPES.get(settings.algorithm)}.py"
    require(script is not None or packaged.is_file(), f"algorithm={settings.algorithm} has no packaged recipe")
    script = packaged if script is None else script
    path, own = file_of(script), digest(recipe_texts(script))
    unedited = packaged.is_file() and own == digest(recipe_texts(packaged))
    modules = [name.partition(":")[0] for name in re.split(r"[+*]", settings.bonus.name) if ":" in name]
    bonus_texts = [text for file in module_files(modules) for text in texts_from(file)]
    return RecipeRecord(
        name=path.name if path else getattr(script, "__name__", "recipe"),
        digest=own,
        packaged_in=installed_version("torchrl-explore") if unedited else None,
        bonus_digest=digest(bonus_texts) if bonus_texts else None,
    )


def digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:16]


def file_of(script: Script) -> Path | None:
    name = inspect.getsourcefile(function_of(script)) if callable(script) else script
    return Path(name).resolve() if name and Path(name).suffix == ".py" and Path(name).is_file() else None


def function_of(recipe: Callable[..., None]) -> Callable[..., None]:
    """Without the `functools.partial`, decorators or object around it."""
    recipe = inspect.unwrap(getattr(recipe, "func", recipe))
    return getattr(recipe, "__func__", recipe) if inspect.isroutine(recipe) else type(recipe).__call__


def recipe_texts(script: Script) -> list[str]:
    if isinstance(script, Program):
        return list(dict.fromkeys(recipe_texts(script.file) + recipe_texts(script.recipe)))
    texts = texts_from(path) if (path := file_of(script)) else []
    if callable(script):
        owner = getattr(script, "__self__", script)
        bound = {**dict(enumerate(getattr(script, "args", ()))), **getattr(script, "keywords", {})}
        texts += plain_values(bound | getattr(owner, "__dict__", {}))
        for function in reached(function_of(script)):
            texts += plain_values(referred(function)) + ([] if path else [code_text(function)])
    return texts


def referred(function: Any) -> dict[str, Any]:
    found = inspect.getclosurevars(function)
    defaults = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    return {**found.globals, **found.nonlocals, **defaults}


def reached(start: Any) -> list[Any]:
    """A function, and the functions and methods of its own module that it refers to. A notebook has no file."""
    functions = [start]
    for function in functions:
        for value in referred(function).values():
            members = vars(value).values() if inspect.isclass(value) else [value]
            own = (each for each in members if inspect.isfunction(each) and each.__module__ == start.__module__)
            functions += [each for each in own if each not in functions]
    return functions


def plain_values(values: dict[Any, Any]) -> list[str]:
    """Numbers and text that a recipe is given from outside its own code, as a loop over closures does."""
    return [f"{name}={value!r}" for name, value in values.items() if isinstance(value, int | float | str)]


def code_text(function: Any) -> str:
    def describe(code: types.CodeType) -> str:
        constants = [describe(each) if inspect.iscode(each) else repr(each) for each in code.co_consts]
        return f"{code.co_code.hex()} {code.co_names} {constants}"

    try:
        return inspect.getsource(function)
    except OSError:
        return describe(function.__code__)


def module_files(names: Iterable[str]) -> Iterator[Path]:
    for name in names:
        try:
            origin = getattr(importlib.util.find_spec(name), "origin", None)
        except ImportError, ValueError:  # Building the bonus will name what is missing.
            continue
        if origin and origin.endswith(".py"):
            yield Path(origin).resolve()


@functools.lru_cache(256)
def parsed(source: bytes) -> tuple[str, list[ast.Import | ast.ImportFrom]]:
    """Code without its comments and formatting, and its imports. Each run of a sweep asks for the same."""
    tree = ast.parse(source)
    return ast.unparse(tree), [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]


def texts_from(start: Path) -> list[str]:
    """The code of a file, and of the user's modules that it imports from beside it or from its own package."""
    root = next(folder for folder in start.parents if not (folder / "__init__.py").is_file())
    # Beside an installed package lie all the others, and those are not the user's code.
    own = root / start.relative_to(root).parts[0] if any(root.glob("*.dist-info")) else root
    files, texts = [start], []
    for file in files:
        try:
            text, imports = parsed(file.read_bytes())
        except SyntaxError:  # Then it cannot be what runs.
            continue
        texts.append(text)
        for stem in imported(imports, file, (start.parent, root)):
            candidates = (stem.with_suffix(".py"), stem / "__init__.py")
            files += [path for path in candidates if path.is_relative_to(own) and path not in files and path.is_file()]
    return texts


def imported(imports: list[ast.Import | ast.ImportFrom], file: Path, roots: Iterable[Path]) -> Iterator[Path]:
    """Where each import could lie, without a suffix. This library's own modules are left out."""
    for node in imports:
        if isinstance(node, ast.Import):
            names, bases = [alias.name for alias in node.names], list(roots)
        else:
            names = [node.module or "__init__", *(f"{node.module or ''}.{alias.name}" for alias in node.names)]
            bases = list(file.parents[node.level - 1 : node.level] if node.level else roots)
        own = (name for name in names if not name.startswith("torchrl_explore"))
        yield from (base.joinpath(*name.split(".")) for name in own for base in bases)
