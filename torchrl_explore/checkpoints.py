"""Checkpoint files: written whole or not at all, verified when read, and never able to run code."""

import contextlib
import logging
import os
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import torch

from torchrl_explore.errors import SettingError, require

FORMAT_VERSION = 1
KEPT = 2
PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def checkpoint_paths(run_folder: Path) -> list[Path]:
    """Newest first."""
    return sorted((run_folder / "checkpoints").glob("[0-9]*.pt"), reverse=True)


def save_checkpoint(run_folder: Path, frames: int, state: dict[str, Any]) -> None:
    path = run_folder / "checkpoints" / f"{frames:015d}.pt"
    path.parent.mkdir(exist_ok=True)
    for leftover in path.parent.glob(f"*{PARTIAL_SUFFIX}"):
        leftover.unlink()
    with replacing(path) as file:
        torch.save({"format_version": FORMAT_VERSION, **state}, file)
    # A later one can only be damaged, or the run would have resumed from it.
    kept = [other for other in checkpoint_paths(run_folder) if other <= path][:KEPT]
    for other in set(checkpoint_paths(run_folder)) - set(kept):
        other.unlink()


def load_checkpoint(run_folder: Path) -> dict[str, Any]:
    """The newest checkpoint that is intact, on the CPU."""
    paths = checkpoint_paths(run_folder)
    require(paths, f"'{run_folder}' holds no checkpoint")
    for path in paths:
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip() is not None:  # torch.load would read flipped bits as weights.
                    raise zipfile.BadZipFile("wrong checksum")
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, OSError, ValueError, EOFError) as error:
            logging.getLogger(__name__).warning(
                "skipping '%s', which is damaged or unsafe (%s)", path, type(error).__name__
            )
        else:
            check_format(state.get("format_version"), path)
            return state
    raise SettingError(f"every checkpoint in '{run_folder}' is damaged or unsafe")


def check_format(version: object, path: Path) -> None:
    require(
        version == FORMAT_VERSION, f"'{path}' has format version {version}, and this release reads {FORMAT_VERSION}"
    )
