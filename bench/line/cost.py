"""What keeping costs: python -m bench.line.cost PARTS

PARTS has train/good and test/defect. Only rejects are sent, one a request, so every prediction is kept.
A classifier with keep=all is the harder case, since its predictions take less time.
"""

import sys
from pathlib import Path

from bench.line.common import compare, in_turns, serving
from deploy.checks.common import require
from streamalign_client import Client

ROUNDS, IMAGES = 8, 8


def main(parts: Path) -> None:
    good, bad = (sorted((parts / folder).iterdir()) for folder in ("train/good", "test/defect"))
    with serving() as server:
        passed = []
        for keep, learning in (("rejects", {"good": ["good"]}), ("all", {})):
            server.client.create_model(keep, learning | {"keep": keep})
            with Client(server.url, model=keep) as client:
                client.learn(good, ["good"] * len(good), wait=True)
                answers = zip(bad, client.predict(bad, record=False).predictions, strict=True)
                files = [path.read_bytes() for path, each in answers if each.verdict != "pass"][:IMAGES]
                sent = 0

                def send(record: bool, client: Client = client, files: list[bytes] = files) -> None:
                    nonlocal sent
                    for file in files:
                        sent += 1  # which makes each file new to the image store
                        client.predict([file + str(sent).encode()], record=record)

                contestants = {"not kept": lambda: send(False), "kept": lambda: send(True)}
                passed.append(compare(f"keep={keep}", in_turns(server, contestants, ROUNDS, len(files)), "not kept"))
                require(client.predictions().total == sent // 2, "not every prediction was kept")
    require(passed[0], "keeping rejects costs more than a tenth")
    print("PASSED")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
