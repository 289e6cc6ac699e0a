"""A run's files. `docs/run-folders.md` describes the format."""

import csv
import importlib.metadata
import io
import json
import os
import platform
from pathlib import Path
from typing import Any

import filelock
import yaml

from torchrl_explore.checkpoints import FORMAT_VERSION, PARTIAL_SUFFIX, check_format, replacing
from torchrl_explore.errors import SettingError, require
from torchrl_explore.recipes.compose import Flat, defining, flatten, read_yaml, validate
from torchrl_explore.recipes.settings import Settings

PACKAGES = ("torchrl-explore", "torch", "torchrl", "tensordict", "gymnasium", "minigrid", "ale-py")
LOCK_NAME = ".lock"


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config, self.metrics, self.summary = (self.path / name for name in ("config.yaml", "metrics.csv", "summary.json"))

    def read_config(self) -> tuple[Settings, Flat]:
        """The resolved settings, and those that the user gave."""
        require(self.config.is_file(), f"'{self.path}' is not a run folder: it has no config.yaml")
        tree = read_yaml(self.config)
        record = tree.pop("record", {})
        check_format(record.get("format_version"), self.config)
        return validate(flatten(tree)), record.get("given", {})

    def settings_to_resume(self, settings: Settings, given: Flat) -> Settings | None:
        """The folder's own settings with the adjustable ones of `settings`, or None if it holds no run yet."""
        if not self.config.is_file():
            require(not self.path.is_file(), f"out='{self.path}' is a file")
            strangers = [p for p in self.path.glob("*") if p.name != LOCK_NAME and p.suffix != PARTIAL_SUFFIX]
            require(not strangers, f"out='{self.path}' holds other files and no run: choose another folder")
            return None
        saved, saved_given = self.read_config()
        old, new = flatten(saved.model_dump()), flatten(settings.model_dump())
        # The same command resumes even where a later release has changed a preset.
        if defining(saved_given) != defining(given):
            for key in sorted(defining(old | new), key=lambda key: key not in given):
                require(
                    old.get(key) == new.get(key),
                    f"'{self.path}' holds a different run ({key} is {old.get(key)} there, {new.get(key)} here): "
                    "choose another out=",
                )
        adjustable = {key: value for key, value in new.items() if key not in defining(new)}
        return validate(defining(old) | adjustable)

    def lock(self) -> filelock.BaseFileLock:
        """Creates the folder and claims it. The operating system releases the claim however the process ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path / LOCK_NAME)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise SettingError(f"another process is training in '{self.path}'") from None
        except OSError as error:
            raise SettingError(f"cannot write to out='{self.path}': {error.strerror}") from error
        return lock

    def write_config(self, settings: Settings, given: Flat) -> None:
        packages = (*PACKAGES, *(["envpool"] if settings.backend == "envpool" else []))
        versions = {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in packages}
        record = {"format_version": FORMAT_VERSION, "given": defining(given), "versions": versions}
        tree = settings.model_dump() | {"record": record}
        self.write(self.config, yaml.safe_dump(tree, sort_keys=False, allow_unicode=True))

    def write_summary(self, summary: dict[str, Any]) -> None:
        self.write(self.summary, json.dumps(summary, indent=2) + "\n")

    def read_summary(self) -> dict[str, Any] | None:
        return json.loads(self.summary.read_bytes()) if self.summary.is_file() else None

    @staticmethod
    def write(path: Path, text: str) -> None:
        with replacing(path) as file:
            file.write(text.encode())

    def append_metrics(self, row: dict[str, float | None]) -> None:
        with self.metrics.open("a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            if not file.tell():
                writer.writerow(row)
            writer.writerow(f"{value:.6g}" if isinstance(value, float) else value for value in row.values())

    def sync_metrics(self) -> int:
        """Puts the rows so far on disk, and returns their size for a checkpoint to keep."""
        with self.metrics.open("ab") as file:
            os.fsync(file.fileno())
            return file.tell()

    def rewind_metrics(self, size: int) -> None:
        """Drops the rows after a checkpoint, which the resumed run writes again."""
        with self.metrics.open("ab") as file:
            file.truncate(min(size, file.tell()))

    def read_metrics(self) -> dict[str, list[float]]:
        """Columns by name, with NaN for blanks. A last row that is still being written is left out."""
        text = self.metrics.read_text("utf-8") if self.metrics.is_file() else ""
        header, *rows = list(csv.reader(io.StringIO(text[: text.rfind("\n") + 1]))) or [[]]
        return {name: [float(row[index] or "nan") for row in rows] for index, name in enumerate(header)}
