"""Inspection from good parts alone, with the trunk in int8 and in fp32. Each of PARTS has train/good and test."""

from pathlib import Path

import typer
from sklearn.metrics import roc_auc_score

from bench.common import emit
from streamalign import Learner, LearningConfig
from streamalign.encoder.hardware import tune_process


def main(parts: list[Path]) -> None:
    tune_process()
    for folder in parts:
        good, test = sorted((folder / "train/good").iterdir()), sorted(folder.glob("test/*/*"))
        is_defect, verdicts, figures = [path.parent.name != "good" for path in test], [], {}
        for precision in ("auto", "fp32"):
            learner = Learner(config=LearningConfig(good=("good",), precision=precision))
            learner.learn(good, ["good"] * len(good))
            answers = learner.predict(test)
            figures[f"auroc_{precision}"] = 100 * roc_auc_score(is_defect, [each.defect_score for each in answers])
            verdicts.append([each.verdict for each in answers])
        same = sum(one == other for one, other in zip(*verdicts, strict=True))
        emit(parts=folder.name, **figures, images=len(test), same_verdicts=same)


if __name__ == "__main__":
    typer.run(main)
