import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

RELEASES = {1: "e930765", 2: "f04c466"}  # by the format that each wrote


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def released(tmp_path_factory, program, release):
    """The variables under which `python -m streamalign_cli` is the released program."""
    folder, parts = tmp_path_factory.mktemp("released"), ("core", "prep", "server", "clients", "cli")
    command = [program("git"), "archive", RELEASES[release], *parts, ":(exclude)*.safetensors"]
    found = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if found.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this needs a full git clone: {found.stderr}")
    with tarfile.open(fileobj=io.BytesIO(found.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return {"PYTHONPATH": os.pathsep.join(str(folder / part) for part in parts)}


@pytest.fixture
def format_1(tmp_path):
    with tarfile.open(Path(__file__).with_name("1.tar.xz")) as archive:
        archive.extractall(tmp_path / "format-1", filter="data")
    return tmp_path / "format-1"
