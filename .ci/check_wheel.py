"""Installs a wheel into an empty folder and trains from it, outside the checkout, with and without envpool."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from torchrl_explore.recipes.settings import Settings
from torchrl_explore.recipes.settings.source import identify

TRAIN = """
import sys
if sys.argv[1] == "gymnasium":
    sys.modules["envpool"] = None  # As if the fast extra were not installed.
from torchrl_explore.recipes import cli
assert "installed" in cli.__file__, cli.__file__
cli.main(f"train env=MiniGrid-Empty-5x5-v0 frames=2048 eval.episodes=2 progress=false out={sys.argv[1]}".split())
cli.main(["report", sys.argv[1]])
"""

wheel = Path(sys.argv[1]).absolute()
names = zipfile.ZipFile(wheel).namelist()
assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"torchrl_explore"}
root = Path(__file__).absolute().parent.parent
sources = {
    f"{home}/{path.relative_to(root / tree).as_posix()}"
    for tree, home in (("torchrl_explore", "torchrl_explore"), ("recipes", "torchrl_explore/recipes"))
    for path in (root / tree).rglob("[!.]*")
    if path.is_file() and "__pycache__" not in path.parts
}
assert not (missing := sources - set(names)), f"pyproject.toml leaves out {sorted(missing)}"
with tempfile.TemporaryDirectory() as folder:
    target = Path(folder, "installed")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target, wheel], check=True
    )
    # As in a real installation, it has its dependencies beside it.
    for name in ("torchrl", "tensordict", "sympy"):
        (target / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(target)}, "check": True}
    subprocess.run([target / "bin" / "torchrl-explore", "study"], stdout=subprocess.DEVNULL, **options)
    for backend in ("envpool", "gymnasium"):
        subprocess.run([sys.executable, "-c", TRAIN, backend], **options)
        assert f"backend: {backend}" in Path(folder, backend, "config.yaml").read_text()
        # Only the recipe's own code identifies a run, wherever it is installed.
        assert identify(Settings(), None).digest in Path(folder, backend, "config.yaml").read_text()
print("the wheel trains")
