"""The manual against the product."""

import importlib.util
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HOME

from streamalign import LearningConfig
from streamalign_cli.config import ConfigFile
from streamalign_prep import PrepConfig
from streamalign_server.settings import ServerSettings
from tests.support import tiny
from tests.support.processes import environment, free_port

ROOT = Path(__file__).parents[2]


def test_the_walk_through_runs(tmp_path):
    for kind, name in enumerate(("bolt", "nut", "washer")):
        for folder, count, first in (("photos", 12, 0), ("golden", 2, 300)):
            (tiny.write_classes(tmp_path / folder, [kind], count, first) / f"k{kind}").rename(tmp_path / folder / name)
    tiny.write_classes(tmp_path / "incoming", [0], 2, first=100)
    (tiny.write_classes(tmp_path / "mistake", [0], 3, first=200) / "k0").rename(tmp_path / "mistake/nut")
    _, section = (ROOT / "docs/getting-started.md").read_text(encoding="utf-8").split("## Walk-through\n")
    blocks = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    port, path = free_port(), f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = environment(port=port, url=f"http://127.0.0.1:{port}") | {
        "PATH": path,
        "HF_HOME": HF_HOME,
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    script = "trap 'kill %1; wait' EXIT\n" + "".join(blocks)
    with subprocess.Popen(
        ["bash", "-eo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=env,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as shell:
        try:
            output = shell.communicate(timeout=400)[0]
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            raise
    assert shell.returncode == 0, output
    for words in (
        "A_Last",
        "is labeled 'nut' but looks like 'bolt'",
        "3 samples removed",
        "flat washer",
        "36 samples in 3 classes",
    ):
        assert words in output


@pytest.mark.parametrize("table", [LearningConfig, PrepConfig, ServerSettings])
def test_every_setting_is_documented(table):
    text = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    assert [name for name in table.model_fields if f"`{name}`" not in text] == []


def test_the_papers_config_is_valid():
    file = ConfigFile(ROOT / "configs/paper.toml")
    assert (file.learning()["adapter"], file.prep().image_size) == ("dualprompt", 224)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_and_benchmarks_that_a_page_names_exist(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
    for module in re.findall(r"python -m (bench(?:\.[a-z0-9_]+)+)", text):
        assert importlib.util.find_spec(module)
