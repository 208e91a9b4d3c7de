"""Installs the last commit as a wheel and from a git URL, each into an empty environment, and runs the main job."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from deploy.checks import main_job
from deploy.checks.common import ROOT, output, run, step

_WAYS = ["wheel", "git"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=_WAYS)
    parser.add_argument("--torch-index", help="take torch from this index first, such as PyTorch's for the CPU")
    options = parser.parse_args()
    for way in [options.only] if options.only else _WAYS:
        with tempfile.TemporaryDirectory(prefix="streamalign-install-") as folder:
            _check(way, Path(folder), options.torch_index)
    print("PASSED")


def _check(way: str, folder: Path, torch_index: str | None) -> None:
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "STREAMALIGN_"))}
    programs, clone = folder / "venv/bin", folder / "clone"
    install = [str(programs / "pip"), "install", "--quiet", "--no-compile"]
    with step(f"Install by {way} into an empty environment"):
        run("git", "clone", "--quiet", ROOT, clone)
        run(sys.executable, "-m", "venv", programs.parent, env=env)
        if torch_index:
            run(*install, "--index-url", torch_index, "torch", "torchvision", env=env)
        if way == "wheel":
            run(programs / "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, clone, env=env)
        run(*install, next(folder.glob("*.whl")) if way == "wheel" else f"git+{clone.as_uri()}", env=env)
        run(programs / "pip", "check", env=env)
    # With no other folder on the PATH, the embedded Redis is the one that the install brought.
    env |= main_job.variables() | {"PATH": str(programs)}
    life: list[str | Path] = [programs / "python", "-I", main_job.SERVER_LIFE]
    main_job.check(lambda flags: output(*life, *flags, "streamalign", "serve", env=env, cwd=folder))


if __name__ == "__main__":
    main()
