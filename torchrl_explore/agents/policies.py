"""Policies built from plain settings, and saving and loading any policy."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensordict.nn import TensorDictModuleBase
from torch import nn

from torchrl_explore.agents.actor_critic import Agent
from torchrl_explore.agents.q_network import q_policy
from torchrl_explore.agents.soft_actor_critic import SoftActorCritic, TwinCritics
from torchrl_explore.checkpoints import load_checkpoint, read_state, write_state
from torchrl_explore.encoders.encoder import Encoder
from torchrl_explore.errors import SettingError, require, require_choice
from torchrl_explore.spaces import Spaces
from torchrl_explore.state import seeded

BEST_POLICY_FILE = "best_policy.pt"
PolicyState = dict[str, Any]


@dataclass(frozen=True)
class Blueprint:
    """The arguments that `make_policy` was given, and the `anatomy` of what it made of them."""

    spaces: Spaces
    options: dict[str, Any]
    anatomy: list[tuple[Any, ...]]


def make_policy(
    spaces: Spaces,
    *,
    architecture: str,
    hidden: list[int],
    layer_norm: bool,
    recurrent_size: int,
    value_momentum: float | None,
    standardize: bool = False,
    center_images: bool = False,
    separate_critic: bool = False,
    epsilon_greedy: dict[str, float] | None = None,
    soft: bool = False,
) -> TensorDictModuleBase:
    """An `Agent`, unless one of the last two arguments is given.

    Args:
        standardize: read vectors by the statistics that `measure_inputs` gathers.
        center_images: subtract the mean image, which it gathers too.
        separate_critic: give an `Agent`'s values an encoder of their own.
        epsilon_greedy: the arguments of `EGreedyModule`, for a Q-network, its argmax and that.
        soft: for a `SoftActorCritic`.
    """
    layers: dict[str, Any] = {"architecture": architecture, "layer_norm": layer_norm, "center_images": center_images}

    def trunk() -> Encoder:
        output = nn.Sequential(*([nn.LayerNorm(hidden[-1])] if layer_norm else []), nn.ReLU())
        return Encoder(spaces, hidden[-1], hidden=hidden[:-1], output=output, standardize_vectors=standardize, **layers)

    encoder = trunk()
    if soft:
        critics = TwinCritics(spaces, hidden=hidden, standardize=standardize, **layers)
        policy: TensorDictModuleBase = SoftActorCritic(spaces, encoder, critics)
    elif epsilon_greedy is None:
        second = trunk() if separate_critic else None
        policy = Agent(
            spaces, encoder, critic_encoder=second, recurrent_size=recurrent_size, value_momentum=value_momentum
        )
    else:
        policy = q_policy(spaces, encoder, **epsilon_greedy)
    options = layers | {"hidden": list(hidden), "standardize": standardize, "separate_critic": separate_critic}
    options |= {"recurrent_size": recurrent_size, "value_momentum": value_momentum, "epsilon_greedy": epsilon_greedy}
    options["soft"] = soft
    policy.blueprint = Blueprint(spaces, options, anatomy(policy))
    return policy


def anatomy(policy: nn.Module) -> list[tuple[Any, ...]]:
    """What decides a network's function besides its weights: each module's class, options, patches and hooks."""
    found = []
    for name, module in policy.named_modules(remove_duplicate=False):
        own = {key: value for key, value in vars(module).items() if key != "training"}
        options = {key: value for key, value in own.items() if isinstance(value, int | float | str) and key[0] != "_"}
        patches = sorted(key for key, value in own.items() if callable(value) and hasattr(type(module), key))
        hooks = len(module._forward_hooks) + len(module._forward_pre_hooks)
        shapes = {key: weight.shape for key, weight in module.named_parameters(recurse=False)}
        found.append((name, type(module), options, patches, hooks, shapes))
    return found


def stock_layers(policy: nn.Module) -> list[str]:
    """Torch's own layers in `policy`. A `state_dict` would not tell a Tanh from a ReLU."""
    leaves = (module for module in policy.modules() if not any(True for _ in module.children()))
    return [type(module).__name__ for module in leaves if type(module).__module__.startswith("torch.nn.")]


def policy_state(policy: nn.Module) -> PolicyState:
    """Tensors and plain data: the weights, and how to rebuild the network if that can be done exactly."""
    made = getattr(policy, "blueprint", None)
    if isinstance(made, Blueprint) and made.anatomy == anatomy(policy):
        blueprint = {"spaces": made.spaces.state_dict(), "options": made.options}
        return {"weights": policy.state_dict(), "blueprint": blueprint, "layers": None}
    return {"weights": policy.state_dict(), "blueprint": None, "layers": stock_layers(policy)}


def restore_policy(state: PolicyState, source: object, into: nn.Module | None = None) -> TensorDictModuleBase:
    """The policy of a `policy_state`, rebuilt or loaded `into` a module. `source` names it in errors."""
    blueprint, layers = state["blueprint"], state["layers"]
    if into is None:
        require(
            blueprint is not None,
            f"the policy in '{source}' is a network of its recipe's own, which only that code can build: build it "
            "and call load_policy(folder, into=network), or run the recipe again with other eval.* settings",
        )
        with seeded(0):  # Loading must not move the caller's generator.
            into = make_policy(Spaces.from_state_dict(blueprint["spaces"]), **blueprint["options"])
        into.requires_grad_(False)
    elif layers is not None:
        here = stock_layers(into)
        require(here == layers, f"the policy in '{source}' has the layers {layers}, and this network has {here}")
    load_weights(into, state["weights"], f"the policy in '{source}'")
    return into


def load_weights(module: Any, weights: dict[str, Any], name: str) -> None:
    """`load_state_dict`, with a mismatch as one line."""
    try:
        module.load_state_dict(weights)
    except (RuntimeError, KeyError) as error:
        detail = " ".join(str(error).split(":\n", 1)[-1].split())[:200]
        raise SettingError(f"{name} does not fit the one built here: {detail}") from error


def save_policy(policy: nn.Module, path: str | os.PathLike[str]) -> None:
    """Writes a file that `load_policy` reads."""
    write_state(Path(path).expanduser(), {"policy": policy_state(policy)})


def read_policy(path: Path, which: str) -> PolicyState:
    """From a policy's file, or from a run folder, whose checkpoints are such files with more entries."""
    require_choice("policy", which, ("last", "best"))
    if which == "best":
        require((path / BEST_POLICY_FILE).is_file(), f"'{path}' holds no {BEST_POLICY_FILE}")
        path = path / BEST_POLICY_FILE
    state = read_state(path) if path.is_file() else load_checkpoint(path)
    require("policy" in state, f"'{path}' holds no policy")
    return state["policy"]


def load_policy(
    run_folder: str | os.PathLike[str], which: str = "last", *, into: nn.Module | None = None
) -> TensorDictModuleBase:
    """A saved policy, on the CPU, as a module that `env.rollout` can run. No env is built, and no saved code runs.

    Args:
        run_folder: or a file that `save_policy` wrote.
        which: the run's `"last"` policy, or its `"best"`.
        into: the module to load the weights into. A network of your own needs it.
    """
    return restore_policy(read_policy(Path(run_folder).expanduser(), which), run_folder, into)
