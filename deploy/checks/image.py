"""Builds the Dockerfile with buildah, and runs the main job in the image: as its user, on a volume, with no network.

It needs root. Other arguments go to `buildah build`, such as --build-arg, or --volume for a proxy's certificates.
"""

import argparse
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from deploy.checks import main_job
from deploy.checks.common import ROOT, output, require, run, step

_IMAGE = "localhost/streamalign"
_WITHOUT_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--debootstrap",
        type=Path,
        metavar="FOLDER",
        help="use Debian's packages as the base, not a registry's image; the folder is made once and used again",
    )
    parser.add_argument("--base-env", action="append", default=[], metavar="NAME=VALUE", help="a variable of that base")
    options, build_flags = parser.parse_known_args()
    require(options.debootstrap or not options.base_env, "--base-env needs --debootstrap")
    require(os.geteuid() == 0, "this check needs root")
    os.environ.setdefault("BUILDAH_ISOLATION", "chroot")  # which needs no container runtime
    with tempfile.TemporaryDirectory(prefix="streamalign-image-") as name:
        folder = Path(name)
        driver = os.environ.get("STORAGE_DRIVER", "overlay")
        buildah = ["buildah", f"--root={folder}/store", f"--runroot={folder}/run", f"--storage-driver={driver}"]
        try:
            if options.debootstrap:
                with step("Make the base image with debootstrap"):
                    _make_base(buildah, options.debootstrap, options.base_env)
            with step("Build the Dockerfile"):
                pull = "--pull-never" if options.debootstrap else "--pull"
                # The OCI format has no place for a HEALTHCHECK.
                run(*buildah, "build", pull, "--format=docker", f"--tag={_IMAGE}", *build_flags, ROOT)
            _check(buildah, folder / "volume")
        finally:
            output(*buildah, "rm", "--all")
    print("PASSED")


def _make_base(buildah: list[str], tree: Path, variables: list[str]) -> None:
    """Debian with its own Python, under the name of the Dockerfile's base, in this check's own store."""
    base = re.findall(r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[0]
    packages, suite = "ca-certificates,python3-venv,python-is-python3", base.rpartition("-")[2]
    if not tree.exists():
        unfinished = tree.with_name(f"{tree.name}.unfinished")
        output("debootstrap", "--variant=minbase", f"--include={packages}", suite, unfinished)
        unfinished.rename(tree)
    container = output(*buildah, "from", "scratch")
    output(*buildah, "add", container, tree, "/")
    for variable in ("PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8", *variables):
        run(*buildah, "config", f"--env={variable}", container)
    output(*buildah, "commit", "--quiet", "--rm", container, f"docker.io/library/{base}")


def _check(buildah: list[str], volume: Path) -> None:
    config: dict[str, Any] = json.loads(output(*buildah, "inspect", "--type=image", _IMAGE))["Docker"]["config"]
    (mount_point,) = config["Volumes"]
    # As an engine does, begin the volume as a copy of the image's folder, with its owner.
    tree = output(*buildah, "mount", output(*buildah, "from", "--pull-never", _IMAGE))
    run("cp", "--archive", tree + mount_point, volume)
    print(f"The image's files take {output('du', '--summarize', '--block-size=M', tree).split()[0]}B.")
    flags = [f"--env={name}={value}" for name, value in main_job.variables().items()]
    flags += [f"--volume={volume}:{mount_point}", f"--volume={main_job.SERVER_LIFE}:/server_life.py:ro"]
    health, server = config["Healthcheck"]["Test"][1], config["Entrypoint"] + config["Cmd"]

    def live(more: list[str]) -> str:
        container = output(*buildah, "from", "--pull-never", _IMAGE)  # a new one, so that only the volume remains
        life = ["python", "/server_life.py", *more, f"--health={health}", "--", *server]
        return output(*_WITHOUT_NETWORK, *buildah, "run", "--network=host", *flags, container, "--", *life)

    for life in main_job.check(live):
        require(life["user"] == int(config["User"]) != 0, f"the server ran as user {life['user']}")
        require(life["health"] == [False, True], f"before and after the start, the HEALTHCHECK said {life['health']}")


if __name__ == "__main__":
    main()
