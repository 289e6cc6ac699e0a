"""Which family an env id belongs to. Imports nothing heavy, because the command line asks first."""

import re
from typing import Literal

Family = Literal["minigrid", "atari", "maze", "gymnasium"]


def env_family(env_id: str) -> Family:
    if env_id == "maze":
        return "maze"
    if env_id.startswith(("MiniGrid-", "BabyAI-")):
        return "minigrid"
    if re.fullmatch(r"ALE/\w+-v5|\w+NoFrameskip-v4", env_id):
        return "atari"
    return "gymnasium"
