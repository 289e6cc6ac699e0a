"""Gives each run of a sweep a folder of its own, and the same one when the sweep is repeated or extended.

A run's folder is `<env>/<settings>/seed<n>`. Two endings of `<settings>` keep apart what would otherwise meet there:
`@frames=1000` where the sweep varies a setting that a run may change as it goes, and `~<hash>` where two values are
spelled alike in a name.
"""

import collections
import functools
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from torchrl_explore.errors import SettingError
from torchrl_explore.recipes.run.folder import RunFolder
from torchrl_explore.recipes.settings import Settings
from torchrl_explore.recipes.settings.compose import compose, validate
from torchrl_explore.recipes.settings.folders import fits, folder_name, marked, safe_name, spelled
from torchrl_explore.recipes.settings.keys import Flat, comparable, defining, differing, flatten, same

ALWAYS_NAMED = ("env", "bonus.name", "noise.name", "seed")


@dataclass
class Planned:
    """A run that a sweep asks for, or that a folder holds."""

    given: Flat
    settings: Settings
    folder: Path

    @functools.cached_property
    def values(self) -> Flat:
        return flatten(self.settings.model_dump(exclude={"out"}))

    @property
    def identity(self) -> Flat:
        """The values that define the run, of those that were given."""
        return {key: self.values.get(key) for key in sorted({*ALWAYS_NAMED, *defining(self.given)})}

    def is_held_by(self, saved: Planned) -> bool:
        """A folder has resolved some values further, such as `backend=auto`, so what was typed counts too."""
        typed_alike = {key for key in self.given.keys() & saved.given.keys() if same(self.given[key], saved.given[key])}
        return saved.folder.parent.name.casefold().startswith(self.folder.parent.name.casefold()) and all(
            key in typed_alike or same(self.values.get(key), value) for key, value in saved.identity.items()
        )


def place(runs: list[Flat], schema: type[Settings] = Settings) -> list[Planned]:
    """Each distinct run, in order, with its folder under the sweep's `out`."""
    planned = distinct(runs, schema)
    variants = collections.defaultdict(list)
    for run in planned:
        variants[comparable(run.identity)].append(run)
    saved, new = SavedRuns(), []
    for group in variants.values():
        new += match_folders(group, saved.near(group[0].folder))
    wanted = collections.Counter(as_any_file_system_sees(run.folder) for run in planned)
    for run in new:
        if wanted[as_any_file_system_sees(run.folder)] > 1 or saved.occupy(run.folder):
            apart = {key: run.values.get(key) for key in sorted({*run.given, *ALWAYS_NAMED} - {"seed", "out"})}
            run.folder = renamed(run.folder, marked(run.folder.parent.name, comparable(apart)))
    for run in planned:
        run.given["out"] = run.settings.out = str(run.folder)
    return planned


def distinct(runs: list[Flat], schema: type[Settings]) -> list[Planned]:
    """Leaves out only what repeats an earlier run in every setting, as `frames=1e3,1000` does."""
    composed: dict[str, Settings] = {}
    found: dict[str, Planned] = {}
    for given in runs:
        unseeded = repr(given | {"seed": None})
        if unseeded not in composed:
            composed[unseeded] = compose(given, schema)
        seed = {"seed": validate({"seed": given["seed"]}).seed} if "seed" in given else {}
        settings = composed[unseeded].model_copy(update=seed)
        run = Planned(dict(given), settings, sweep_root(given) / folder_name(given, settings))
        found.setdefault(comparable([run.folder, run.values]), run)
    return list(found.values())


def sweep_root(given: Flat) -> Path:
    return Path(str(given.get("out") or "runs")).expanduser().absolute()


def match_folders(group: list[Planned], near: list[Planned]) -> list[Planned]:
    """Places runs that differ only in adjustable settings, and returns those that no folder holds yet."""
    held = [saved for saved in near if group[0].is_held_by(saved)]
    # What an earlier sweep varied goes on telling its folders apart. Any other change extends the run.
    earlier = {key for saved in held for key in re.findall(r"@([\w.]+)=", saved.folder.parent.name)}
    axes = sorted(earlier.union(differing([run.values for run in group])))
    new = []
    for run in group:
        agreeing = (saved for saved in held if all(same(saved.values.get(key), run.values.get(key)) for key in axes))
        if (match := next(agreeing, None)) is not None:
            run.folder = match.folder
            continue
        name = run.folder.parent.name + "".join(f"@{key}={safe_name(spelled(run.values.get(key)))}" for key in axes)
        run.folder = renamed(run.folder, name if fits(name) else marked(name, name))
        new.append(run)
    return new


def renamed(folder: Path, name: str) -> Path:
    return folder.parent.with_name(name) / folder.name


def as_any_file_system_sees(path: Path) -> str:
    """macOS and Windows ignore case, the one also how an accent is encoded, and the other a last dot."""
    return unicodedata.normalize("NFC", path.as_posix()).casefold().replace("./", "/")


class SavedRuns:
    """The run folders that exist already. Each is listed and read once."""

    def __init__(self) -> None:
        self.read = functools.cache(self._read)
        self.by_stem = functools.cache(self._by_stem)

    def near(self, folder: Path) -> list[Planned]:
        """Those of the same env and seed whose name is `folder`'s, with any ending or in any case."""
        names = self.by_stem(folder.parent.parent).get(self._stem(folder.parent), [])
        return [saved for name in names if (saved := self.read(name / folder.name)) is not None]

    def occupy(self, folder: Path) -> bool:
        return as_any_file_system_sees(folder) in [as_any_file_system_sees(run.folder) for run in self.near(folder)]

    def _by_stem(self, env_folder: Path) -> dict[str, list[Path]]:
        found = collections.defaultdict(list)
        for path in sorted(env_folder.glob("*")):
            found[self._stem(path)].append(path)
        return found

    @staticmethod
    def _stem(path: Path) -> str:
        return as_any_file_system_sees(Path(re.split("[@~]", path.name)[0].rstrip(".")))

    @staticmethod
    def _read(folder: Path) -> Planned | None:
        try:
            settings, given = RunFolder(folder).read_config()
        except SettingError:  # Not started, or damaged, which the check of the run that belongs there reports.
            return None
        return Planned(given, settings, folder)
