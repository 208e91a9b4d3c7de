"""The deployment files, as far as they can be checked without a container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.support import tiny
from tests.support.processes import Server

ROOT = Path(__file__).parents[2]
SECRETS = dict.fromkeys(re.findall(r"'([A-Z]+_(?:KEY|PASSWORD))'", (ROOT / "Makefile").read_text()), "x" * 20)


@pytest.mark.parametrize("files", [["compose.yaml"], ["compose.yaml", "compose.gpu.yaml"]])
def test_compose(program, files):
    command = [
        program("docker-compose"),
        "--env-file",
        os.devnull,
        *(f"--file={ROOT / 'deploy' / name}" for name in files),
        "config",
        "--format=json",
    ]
    assert "deploy/.env" in subprocess.run(command, capture_output=True, text=True).stderr  # no default passwords
    services = json.loads(subprocess.check_output(command, env=os.environ | SECRETS))["services"]
    mounted = [volume["source"] for each in services.values() for volume in each["volumes"] if volume["type"] == "bind"]
    assert len(mounted) == 3
    assert all(Path(path).is_dir() for path in mounted)
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the validator's own
def test_the_manifests_fit_the_kubernetes_schema():
    folder = ROOT / "deploy/kubernetes"
    files = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    resources = [each for name in files for each in yaml.safe_load_all((folder / name).read_text())]
    assert len(resources) == 5
    for resource in resources:
        kubernetes_validate.validate(resource, "1.34", strict=True)
    monitor = yaml.safe_load((folder / "podmonitor.yaml").read_text())["spec"]
    for pod in (each["spec"]["template"] for each in resources if each["kind"] == "Deployment"):
        (container,), (endpoint,) = pod["spec"]["containers"], monitor["podMetricsEndpoints"]
        assert container["resources"]["limits"]["cpu"] == container["resources"]["requests"]["cpu"]
        assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert endpoint["port"] == container["ports"][0]["name"]
        assert {"secretKeyRef": endpoint["authorization"]["credentials"]} in [
            e.get("valueFrom") for e in container["env"]
        ]


def test_the_dockerfiles_commands_install_and_serve_the_default_model(tmp_path):
    """Runs the Dockerfile line by line in a scratch folder. Dependencies come from this environment."""
    prefix, source = tmp_path / "opt", tmp_path / "source"
    source.mkdir()
    text = (ROOT / "Dockerfile").read_text().replace("/opt/streamalign", str(prefix))
    lines = [line.split(" ", 1) for line in text.splitlines() if line and not line.startswith("#")]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "TORCH_INDEX": "file:///nowhere"}
    for word, rest in lines[: [word for word, _ in lines].index("FROM", 1)]:
        for name in rest.split()[:-1] if word == "COPY" else ():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
        if word == "RUN":
            subprocess.run(rest, shell=True, check=True, cwd=source, env=env, stdout=subprocess.DEVNULL)
        if " -m venv " in rest:
            next(prefix.glob("lib/*/site-packages")).joinpath("outer.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    assert list(prefix.glob("lib/*/site-packages/streamalign/bundles/small/prior.safetensors"))

    final = dict(lines)
    assert (json.loads(final["CMD"]), final["USER"]) == (["serve"], "10001")
    key = "docker-0123456789abcdef"
    server = Server(
        tmp_path / "run", program=[prefix / "bin" / json.loads(final["ENTRYPOINT"])[0]], key=key, admin_keys=key
    )

    def is_healthy():
        check = final["HEALTHCHECK"].partition("CMD ")[2]
        return not subprocess.run(
            check, shell=True, capture_output=True, env=env | {"STREAMALIGN_PORT": str(server.port)}
        ).returncode

    try:
        assert not is_healthy()
        server.start().client.learn(*tiny.batch(0, size=8), wait=True)
        assert is_healthy()
        assert [each.label for each in server.client.predict(tiny.batch(1, size=4)[0]).predictions] == [
            "k0",
            "k1",
            "k2",
            "k3",
        ]
        assert "<title>StreamAlign" in server.http.get("/").text
    finally:
        server.close()
