"""`torchrl-explore report`: run folders as one self-contained page, figures and CSV files."""

import base64
import importlib.resources
import math
import re
from pathlib import Path
from statistics import fmean, median
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from torchrl_explore.errors import require
from torchrl_explore.recipes.report import figures
from torchrl_explore.recipes.report.aggregate import Aggregate, aggregate, aggregate_figure
from torchrl_explore.recipes.report.curves import Curve, curve
from torchrl_explore.recipes.report.groups import Group, as_typed, differences, group_results, split
from torchrl_explore.recipes.report.maps import map_figure
from torchrl_explore.recipes.report.results import read_results
from torchrl_explore.recipes.report.styles import method_styles
from torchrl_explore.recipes.report.tables import write_aggregate, write_curves, write_results

COLUMNS = {  # The heading and the meaning.
    "eval_return": ("Evaluation return, last policy", "Fresh episodes, played by the policy as training left it."),
    "best_eval_return": ("Evaluation return, best policy", "The same, by the policy kept as the run's best."),
    "final_return": ("Final return", "The last 100 episodes of training."),
    "average_return": ("Average return", "That return over the whole of training, which rewards learning early."),
    "frames_to_solve": (
        "Frames to solve",
        "When that return first reached stop_return, or else 0.85 on MiniGrid. This is the median over seeds.",
    ),
    "success": ("Success, last policy", "The share of evaluation episodes that the env's info calls a success."),
    "score": ("Score", "Crafter's: the geometric mean of the achievements' rates over all of training, in percent."),
    "tv_share": ("TV share", "The share of training steps whose action asked for noise."),
    "trackers": ("Trackers, last policy", "The maze's trackers reached in an evaluation episode."),
    "cells": ("Cells, last policy", "The cells visited in an evaluation episode."),
    "rooms": ("Rooms", "The rooms visited over the whole of training."),
}
SHEETS = ("agent_terms", "bonus_terms", "env_info")
COUNTERS = ("frames", "seconds", "episodes")
PIXELS_AN_INCH = 110  # On the page.


def cell(name: str, values: list[float]) -> dict[str, str]:
    """The mean over seeds (for frames to solve, the median) and each seed's value."""

    def show(value: float) -> str:
        if not math.isfinite(value):
            return "–" if math.isnan(value) else "not solved"
        return format(value, {"frames_to_solve": ",.0f", "tv_share": ".1%", "success": ".1%"}.get(name, ".3f"))

    known = [value for value in values if not math.isnan(value)]
    centre = (median if name == "frames_to_solve" else fmean)(known) if known else math.nan
    return {"centre": show(centre), "seeds": " · ".join(map(show, values)) if len(values) > 1 and known else ""}


def columns_that_apply(groups: list[Group]) -> list[str]:
    runs = [run.figures() for group in groups for run in group.runs]
    return [name for name in COLUMNS if not all(math.isnan(run[name]) for run in runs)]


def task_section(groups: list[Group], keys: list[str]) -> dict[str, Any]:
    """One task's results, and its groups' values of `keys`, the settings that differ anywhere in the report."""
    columns, here = columns_that_apply(groups), differences(groups)
    keys = [key for key in keys if any(key in group.settings for group in groups)]
    return {
        "name": groups[0].task,
        "headings": [COLUMNS[name][0] for name in columns],
        "rows": [
            {
                "method": group.method,
                "seeds": [run.settings.seed for run in group.runs],
                "unfinished": sum(run.summary is None for run in group.runs),
                "cells": [cell(name, [run.figures()[name] for run in group.runs]) for name in columns],
            }
            for group in groups
        ],
        "beside_bonus": [key for key in here if not key.startswith("bonus.")],
        "settings": {key: [as_typed(group.settings.get(key)) for group in groups] for key in keys},
    }


def picture(figure: Figure | None, stem: Path) -> dict[str, Any] | None:
    """Saves a figure, and returns what the page needs to show it."""
    figures.save(figure, stem)
    if figure is None:
        return None
    data = base64.b64encode(stem.with_suffix(".png").read_bytes()).decode()
    return {"name": stem.name, "data": data, "width": round(PIXELS_AN_INCH * figure.get_figwidth())}


def sheet_of(metric: str) -> str:
    if metric.startswith("info_"):
        return "env_info"
    return "bonus_terms" if metric.startswith("bonus_") or metric == "intrinsic_reward" else "agent_terms"


def task_pictures(
    groups: list[Group], curves: dict[str, list[Curve]], styles: dict[str, dict[str, Any]], out: Path, ending: str
) -> dict[str, Any]:
    """One task's maps, and each metric that has no figure of its own. A term that never moves is left out."""
    sheets: dict[str, dict[str, list[Curve]]] = {sheet: {} for sheet in SHEETS}
    for name in [name for name in curves if name not in figures.CURVES]:
        shown = [each for each in curves[name] if each.group.task == groups[0].task]
        moves = any(np.ptp(line.values) > 1e-9 for each in shown for line in each.seeds.values())
        if moves or (shown and sheet_of(name) == "env_info"):
            sheets[sheet_of(name)][name] = shown
    drawn = {"visit_maps": picture(map_figure(groups), out / f"visit_maps{ending}")}
    for sheet, own in sheets.items():
        drawn[sheet] = picture(figures.sheet_figure(own, styles), out / f"{sheet}{ending}")
    return {name: each for name, each in drawn.items() if each}


def write_figures(
    groups: list[Group], curves: dict[str, list[Curve]], overall: Aggregate | None, out: Path
) -> dict[str, Any]:
    """Returns the pictures, as the page's variables."""
    for path in out.iterdir():  # An earlier report may have had more tasks.
        if re.fullmatch(rf"(visit_maps|{'|'.join(SHEETS)})(_\d+)?\.({'|'.join(figures.FORMATS)})", path.name):
            path.unlink()
    styles, tasks = method_styles(groups), split(groups, lambda group: group.task)
    with matplotlib.rc_context(figures.STYLE):
        drawn = {
            title: picture(figures.curve_figure(curves[name], name, styles) if curves[name] else None, out / name)
            for name, title in figures.CURVES.items()
        }
        drawn["State coverage"] = picture(figures.coverage_figure(groups), out / "coverage")
        inside = {
            peers[0].task: task_pictures(peers, curves, styles, out, f"_{number}" if len(tasks) > 1 else "")
            for number, peers in enumerate(tasks, 1)
        }
        return {
            "pictures": {title: each for title, each in drawn.items() if each},
            "inside": {task: own for task, own in inside.items() if own},
            "overall_picture": picture(aggregate_figure(overall, styles), out / "iqm"),
        }


def write_report(folders: list[Path], out: Path) -> Path:
    """Returns the page's path."""
    groups, out = group_results(read_results(folders)), out.expanduser()
    require(not out.is_file(), f"--out '{out}' is a file: name a folder")
    out.mkdir(parents=True, exist_ok=True)
    columns = columns_that_apply(groups)
    logged = sorted({name for group in groups for run in group.runs for name in run.metrics} - set(COUNTERS))
    logged.sort(key=lambda name: (name != "entropy", "loss" not in name))
    names, overall = dict.fromkeys([*figures.CURVES, *logged]), aggregate(groups)
    curves = {name: [found for group in groups if (found := curve(group, name))] for name in names}
    write_aggregate(overall, out / "iqm.csv")
    write_results(groups, columns, out / "results.csv")
    write_curves(curves, out / "curves.csv")
    keys = [key for key in differences(groups) if key not in ("env", "noise.name", "bonus.name")]  # Those are headings.
    drawn = [found for each in curves.values() for found in each]
    template = (importlib.resources.files(__package__) / "page.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        tasks=[task_section(peers, keys) for peers in split(groups, lambda group: group.task)],
        meanings=[COLUMNS[name] for name in columns],
        overall=overall,
        left_out=overall and sorted({group.method for group in groups} - {each.method for each in overall.estimates}),
        **write_figures(groups, curves, overall, out),
        several_seeds=any(len(group.runs) > 1 for group in groups),
        bands=any(found.band is not None for found in drawn),
        unequal_lengths=any(len({run.last("frames") for run in group.runs}) > 1 for group in groups),
        minigrid=any(group.runs[0].on_minigrid for group in groups),
    )
    (out / "index.html").write_text(page, "utf-8")
    return out / "index.html"
