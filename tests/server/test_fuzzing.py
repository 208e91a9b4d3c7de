import subprocess
import sys
from pathlib import Path

from tests.support import tiny


def test_schemathesis_finds_no_server_error(make_server, tmp_path):
    server = make_server(wait_seconds=0.05, max_trunks=2).start()
    server.client.learn(*tiny.batch(0), wait=True)
    options = [
        "--checks=not_a_server_error",
        "--max-examples=25",
        "--seed=1",
        "--request-timeout=300",  # a new model may load a real bundle
        "--exclude-path=/events",  # it never ends
        "--phases=coverage,fuzzing",
        "--generation-database=none",
    ]
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", *options]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout[-4000:]
    assert 'status="202"' in server.http.get("/metrics").text
    assert "Traceback" not in server.output
