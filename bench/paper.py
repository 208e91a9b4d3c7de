"""The paper's config from `prep` to `eval` on a short stream, beside `guarded` on the same bundle."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import typer

from bench.common import emit
from tests.support.processes import COMMAND

CONFIG = Path(__file__).parents[1] / "configs/paper.toml"


def copy_some(source: Path, target: Path, count: int) -> None:
    target.mkdir(parents=True)
    for path in sorted(source.iterdir())[:count]:
        shutil.copy(path, target)


def main(data: Path, unlabeled: Path, classes: int = 16, train: int = 12, test: int = 6, prep: int = 32) -> None:
    """`train` and `test` count the images of a class, and `prep` the unlabeled ones."""
    with tempfile.TemporaryDirectory() as name:
        images, short, bundle = (Path(name, part) for part in ("images", "data", "bundle"))
        copy_some(unlabeled, images, prep)
        labels = np.random.default_rng(1).permutation(sorted(each.name for each in (data / "train").iterdir()))
        for label in labels[:classes]:
            copy_some(data / "train" / label, short / "train" / label, train)
            copy_some(data / "test" / label, short / "test" / label, test)
        subprocess.run([*COMMAND, "prep", images, "--out", bundle, "--config", CONFIG, "--meta-epochs=1"], check=True)
        for learner, options in {"paper": ["--config", CONFIG], "guarded": []}.items():
            output = subprocess.check_output([*COMMAND, "eval", short, "--bundle", bundle, "--json", *options])
            run = json.loads(output)["runs"][0]
            emit(learner=learner, **{key: run[key] for key in ("a_auc", "a_last", "forgetting")})


if __name__ == "__main__":
    typer.run(main)
