"""What the checks share. They need only the standard library, so they run before anything is installed."""

import contextlib
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command: str | Path, env: dict[str, str] | None = None, cwd: Path | None = None) -> None:
    code = subprocess.run(command, env=env, cwd=cwd).returncode
    require(code == 0, f"{' '.join(map(str, command))} ended with status {code}")


def output(*command: str | Path, env: dict[str, str] | None = None, cwd: Path | None = None) -> str:
    result = subprocess.run(command, env=env, cwd=cwd, stdout=subprocess.PIPE, text=True)
    require(result.returncode == 0, f"{' '.join(map(str, command))} ended with status {result.returncode}")
    return result.stdout.strip()


def require(holds: object, failure: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {failure}")


@contextlib.contextmanager
def step(title: str) -> Iterator[None]:
    print(f"== {title}", flush=True)
    started = time.monotonic()
    yield
    print(f"   done in {time.monotonic() - started:.0f} s", flush=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
