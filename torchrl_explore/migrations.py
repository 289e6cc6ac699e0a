"""Brings the files of earlier releases to today's format as they are read. Nothing on disk changes.

To change a format, raise `FORMAT_VERSION` and add a step from the version before it to both tables at the end.
A step edits its argument in place.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from torchrl_explore.envs.minigrid_levels import usable_backend
from torchrl_explore.errors import SettingError, require

FORMAT_VERSION = 6
GATE_WEIGHTS = 4  # The weight tensors of format 2's `RepeatableNovelty`.
Tree = dict[str, Any]
# What a run of format 2 did where its files do not say. A preset or today's default must not fill these in.
AGENT_OF_2 = {"standardize": False, "separate_critic": False}
BYOL_HINDSIGHT_OF_2 = {
    "horizon": 8,
    "target_half_life": 0,
    "sequence_length": 16,
    "lr": 1e-3,
    "features": 32,
    "belief_size": 64,
    "hidden": 128,
    "lam": 0.2,
    "generator_gain": 1.0,
    "invariance_weight": 1.0,
}


def upgrade_config(config: Tree, source: object) -> Tree:
    """The content of a run's `config.yaml`, with its `record`."""
    record = config.get("record")
    return upgrade(config, record.get("format_version") if isinstance(record, dict) else None, CONFIG_STEPS, source)


def upgrade_checkpoint(checkpoint: Tree, source: object) -> Tree:
    """A run's checkpoint, or a policy's file, which has only the entry `policy`."""
    return upgrade(checkpoint, checkpoint.get("format_version"), CHECKPOINT_STEPS, source)


def upgrade(tree: Tree, version: Any, steps: Mapping[int, Callable[[Tree], None]], source: object) -> Tree:
    require(
        type(version) is int and 1 <= version <= FORMAT_VERSION,
        f"'{source}' has format version {version}, and this release reads 1 to {FORMAT_VERSION}",
    )
    try:
        for old in range(version, FORMAT_VERSION):
            steps[old](tree)
    except (LookupError, TypeError, AttributeError) as error:
        raise SettingError(f"'{source}' is not a whole file of format {version} ({error!r})") from error
    return tree


def config_from_1(config: Tree) -> None:
    config["backend"] = usable_backend(config["env"], config["backend"])
    # Two combined bonuses recorded only the options that were given, and these two defaults have changed since.
    bonus = config["bonus"]
    parts = set(re.split(r"[+*]", bonus["name"]))
    if "e3b" in parts:
        bonus.setdefault("ridge", 0.1)
    if parts & {"episodic_count", "ride", "noveld", "ngu", "deir", "etd"} and "re3" not in parts:
        bonus.setdefault("capacity", 1024)
    config |= {"balance": "fixed", "stagger": False, "lr_halving_frames": None, "precision": "float32"}
    length = 16 if parts & {"byol_explore", "byol_hindsight"} else 32  # A combination shared its windows with BYOL.
    former: dict[str, Tree] = {
        "repeatable_novelty": {"part_weight": 0.0, "lifelong": False, "aversion": 0.0},
        "etd": {"gamma": 0.95, "sequence_length": length, "group_size": 64},
        "noveld": {"squared": True},
        "ride": {"train_target": False},
    }
    for part in sorted(parts & former.keys()):
        bonus |= former[part] | bonus
    if parts <= {"repeatable_novelty", "episodic_count"}:  # Its gate has no encoder now.
        bonus.pop("architecture", None)
        config["record"].get("given", {}).pop("bonus.architecture", None)


def checkpoint_from_1(checkpoint: Tree) -> None:
    parts = checkpoint["parts"]
    checkpoint["policy"] = {
        "weights": parts.pop("policy"),
        "blueprint": {"spaces": checkpoint["spaces"], "options": checkpoint.pop("policy_settings")},
        "layers": None,
    }
    checkpoint["frames"] = parts["tracker"]["totals"]["frames"]
    checkpoint["generators"] = {"torch_cpu": checkpoint.pop("generator")}
    parts["tracker"] |= {"unlogged_returns": [], "latest_returns": [], "recipe_budget": None}
    if drop_old_gates(parts.get("bonus", {})):
        checkpoint["incomplete"] = ["bonus"]


def drop_old_gates(bonus: Tree) -> bool:
    """`RepeatableNovelty` had other networks in format 1. A resumed run learns its new gate within a few batches.

    Returns whether the bonus, or a part of it, was one.
    """
    prefixes = [key.removesuffix("fingerprint.module.projection") for key in bonus if key.endswith(".projection")]
    prefixes = [prefix for prefix in prefixes if f"{prefix}noise_floor" in bonus]
    for prefix in prefixes:
        gone = re.compile(rf"{re.escape(prefix)}(fingerprint|embedding|gate|rarity|action_noise|memory|noise_floor)\b")
        weights = sum(
            bool(gone.match(key)) and key.endswith((".weight", ".bias")) and "rarity" not in key for key in bonus
        )
        # One optimiser numbered the weights of both parts of a combination, in order.
        moments = {key: bonus.pop(key) for key in list(bonus) if key.startswith("optimizer.")}
        total = 1 + max((int(key.rpartition("_")[2]) for key in moments), default=0)
        for key, value in moments.items() if prefix and len(prefixes) == 1 else ():
            name, _, index = key.rpartition("_")
            if prefix == "parts.first." and int(index) >= weights:
                bonus[f"{name}_{int(index) - weights + GATE_WEIGHTS}"] = value
            elif prefix == "parts.second." and int(index) < total - weights:
                bonus[key] = value
        for key in [key for key in bonus if gone.match(key)]:
            del bonus[key]
    return bool(prefixes)


def fill_sections(config: Tree, **formers: Tree) -> None:
    """A user may have edited this file into the settings of another run, so any section may be gone."""
    for section, former in formers.items():
        if isinstance(config.get(section), dict):
            config[section] = former | config[section]


def fill_default_bonus(config: Tree, **former: Any) -> None:
    bonus = config.get("bonus")
    if isinstance(bonus, dict) and "repeatable_novelty" in re.split(r"[+*]", bonus.get("name", "")):
        fill_sections(config, bonus=former)


def config_from_2(config: Tree) -> None:
    config.setdefault("imitation", {"weight": 0.0})
    fill_sections(config, agent=AGENT_OF_2, ppo={"bounds_coeff": 0.0})
    if isinstance(bonus := config.get("bonus"), dict):
        parts = re.split(r"[+*]", bonus.get("name", ""))
        if len(parts) == 1 and "hindsight_size" in bonus:
            bonus.setdefault("invariance_weight", 1.0)
        elif "byol_hindsight" in parts:  # A combination recorded only the options that were given.
            bonus["byol_hindsight"] = {name: value for name, value in BYOL_HINDSIGHT_OF_2.items() if name not in bonus}


def checkpoint_from_2(checkpoint: Tree) -> None:
    if blueprint := checkpoint["policy"].get("blueprint"):
        blueprint["options"] = AGENT_OF_2 | blueprint["options"]
    if "parts" in checkpoint:
        checkpoint["parts"].setdefault("imitation", {"count": 0})


def config_from_3(config: Tree) -> None:
    config.setdefault("patience", None)
    fill_sections(config, agent={"center_images": False}, imitation={"rows": 256})
    fill_default_bonus(config, frontier=False, milestones=False)


def checkpoint_from_3(checkpoint: Tree) -> None:
    if blueprint := checkpoint["policy"].get("blueprint"):
        blueprint["options"].setdefault("center_images", False)


def config_from_4(config: Tree) -> None:
    fill_default_bonus(config, scenery=False)


def config_from_5(config: Tree) -> None:
    if isinstance(bonus := config.get("bonus"), dict):
        parts = set(re.split(r"[+*]", bonus.get("name", "")))
        # Only its recorded options tell that a user's class derives from BYOL-Explore.
        if parts & {"byol_explore", "byol_hindsight"} or {"belief_size", "target_half_life"} <= bonus.keys():
            bonus.setdefault("standardize_images", False)


def unchanged(checkpoint: Tree) -> None:
    """The format differs in its settings alone."""


CONFIG_STEPS = {1: config_from_1, 2: config_from_2, 3: config_from_3, 4: config_from_4, 5: config_from_5}
CHECKPOINT_STEPS = {1: checkpoint_from_1, 2: checkpoint_from_2, 3: checkpoint_from_3, 4: unchanged, 5: unchanged}
