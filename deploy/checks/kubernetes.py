"""Applies deploy/kubernetes to a real API server on loopback, under the `restricted` Pod Security level.

The controller manager makes the pods. There is no node, so they are admitted but never started.
"""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from deploy.checks.common import ROOT, free_port, output, require, run, step

Resource = dict[str, Any]

_PATIENCE_SECONDS = 300
_NAMESPACE = "check"


def main() -> None:
    for program in ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "openssl", "prometheus"):
        require(shutil.which(program), f"{program} is not on the PATH")
    with tempfile.TemporaryDirectory(prefix="streamalign-kubernetes-") as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        # From here on, kubectl knows of no cluster but this one.
        os.environ |= {"KUBECONFIG": str(folder / "kubeconfig"), "KUBECACHEDIR": str(folder / "cache")}
        with step("Start etcd, the API server and the controller manager"):
            _start_cluster(folder, stack)
        with step("Apply the manifests"):
            _apply(folder)
        with step("Check the pods that they make"):
            _check_pods()
        with step("Let Prometheus find them"):
            _check_discovery(folder, stack)
    print("PASSED")


def _start_cluster(folder: Path, stack: contextlib.ExitStack) -> None:
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token, key = free_port(), secrets.token_hex(24), folder / "accounts.key"
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    run("openssl", "genrsa", "-out", key, "2048")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "apiserver.crt")}
    config = {
        "clusters": [{"name": "check", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "check", "context": {"cluster": "check", "user": "admin", "namespace": _NAMESPACE}}],
        "current-context": "check",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))

    def start(program: str, flags: dict[str, object]) -> None:
        stack.enter_context(_running(program, flags, folder / f"{program}.log"))

    start(
        "etcd",
        {
            "data-dir": folder / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peer,
        },
    )
    start(
        "kube-apiserver",
        {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",  # it would refuse to advertise loopback
            "secure-port": port,
            "cert-dir": folder,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.96.0.0/24",
            "service-account-issuer": cluster["server"],
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
        },
    )
    ready = ["kubectl", "get", "--raw=/readyz"]
    require(_soon(lambda: subprocess.run(ready, capture_output=True).returncode == 0), "the API server is not ready")
    start("kube-controller-manager", {"kubeconfig": folder / "kubeconfig", "secure-port": 0, "leader-elect": "false"})
    print(output("kubectl", "version"))


def _apply(folder: Path) -> None:
    """The commands of docs/deployment.md, with keys that are thrown away."""
    run("kubectl", "create", "namespace", _NAMESPACE)
    levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    run("kubectl", "label", "namespace", _NAMESPACE, *levels)
    (folder / "deploy").mkdir()
    output("make", "--file", ROOT / "Makefile", "deploy/.env", cwd=folder)
    run("kubectl", "create", "secret", "generic", "streamalign", "--from-env-file", folder / "deploy/.env")
    run("kubectl", "apply", "-k", ROOT / "deploy/kubernetes", "--validate=strict", "--warnings-as-errors")


def _check_pods() -> None:
    wanted = sum(each["spec"]["replicas"] for each in _get("deployments,statefulsets"))
    if not _soon(lambda: len(_get("pods")) == wanted):
        require(False, f"there are not {wanted} pods:\n{output('kubectl', 'get', 'events')}")
    pods = _get("pods")
    stored = {(secret["metadata"]["name"], key) for secret in _get("secrets") for key in secret["data"]}
    for container in (container for pod in pods for container in pod["spec"]["containers"]):
        for source in (each["valueFrom"]["secretKeyRef"] for each in container["env"] if "valueFrom" in each):
            require((source["name"], source["key"]) in stored, f"{container['name']} needs a missing secret: {source}")
    for service in _get("services"):
        name, selector = service["metadata"]["name"], service["spec"]["selector"].items()
        behind = [pod for pod in pods if selector <= pod["metadata"]["labels"].items()]
        require(behind, f"the service {name} selects no pod")
        named = {each["targetPort"] for each in service["spec"]["ports"] if isinstance(each["targetPort"], str)}
        for pod in behind:
            offered = {port.get("name") for each in pod["spec"]["containers"] for port in each.get("ports", [])}
            require(named <= offered, f"{pod['metadata']['name']} lacks a port of the service {name}")
    print(output("kubectl", "get", "pods,services,persistentvolumeclaims"))


def _check_discovery(folder: Path, stack: contextlib.ExitStack) -> None:
    """The pods get addresses, as a node would give them. Nothing runs there, so Prometheus scrapes itself instead."""
    wanted = set()
    for number, pod in enumerate(_get("pods"), 1):
        name, address = pod["metadata"]["name"], f"192.0.2.{number}"
        status = json.dumps({"status": {"podIP": address, "podIPs": [{"ip": address}]}})
        run("kubectl", "patch", "pod", name, "--subresource=status", "--type=merge", "--patch", status)
        if pod["metadata"]["labels"]["app"] == "streamalign":
            wanted.add((f"streamalign-{_NAMESPACE}", name, f"{address}:8000"))
    own, inside = f"127.0.0.1:{free_port()}", "      - role: pod\n"
    config = (ROOT / "deploy/prometheus/kubernetes.yaml").read_text()
    config = config.replace(inside, f"{inside}        kubeconfig_file: {folder / 'kubeconfig'}\n")
    config += f"      - {{replacement: '{own}', target_label: __address__}}\n"
    (folder / "prometheus.yaml").write_text(config)
    flags = {"config.file": folder / "prometheus.yaml", "storage.tsdb.path": folder / "tsdb", "web.listen-address": own}
    stack.enter_context(_running("prometheus", dict(flags), folder / "prometheus.log"))

    def targets() -> set[tuple[str, str, str]]:
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://{own}/api/v1/targets") as response:
            found = json.load(response)["data"]["activeTargets"]
            return {(e["labels"]["job"], e["labels"]["instance"], e["discoveredLabels"]["__address__"]) for e in found}
        return set()

    require(_soon(lambda: targets() == wanted), f"Prometheus finds {sorted(targets())}, not {sorted(wanted)}")
    print(*sorted(wanted), sep="\n")


def _get(kinds: str) -> list[Resource]:
    return list(json.loads(output("kubectl", "get", kinds, "--output=json"))["items"])


def _soon(holds: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (held := holds()) and time.monotonic() < deadline:
        time.sleep(1)
    return held


@contextlib.contextmanager
def _running(program: str, flags: dict[str, object], log: Path) -> Iterator[None]:
    command = [program, *(f"--{name}={value}" for name, value in flags.items())]
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            yield
        finally:
            if process.poll() is not None:
                print(f"{program} ended early:", *log.read_text().splitlines()[-10:], sep="\n")
            process.kill()


if __name__ == "__main__":
    main()
