"""Our learners on the streams of `streamalign eval`, beside others that get the frozen features and their defaults."""

import statistics
from pathlib import Path

import torch
import typer

from bench.common import emit, engine_for, features_of, load
from streamalign import Encoded, LearningConfig
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.replay import Answer, Contestant, EngineContestant, ordered, replay
from streamalign.evaluation.scores import summarize
from streamalign.model.engine import Engine


class StreamingLda:
    def __init__(self, classes: list[str], width: int) -> None:
        from avalanche.training import StreamingLDA

        self.classes = classes
        self.model = StreamingLDA(torch.nn.Identity(), torch.nn.CrossEntropyLoss(), width, len(classes), evaluator=None)

    def learn(self, encoded: Encoded, labels: list[str]) -> None:
        for features, label in zip(encoded.features, labels, strict=True):  # as its own training loop does
            self.model.fit(features[None], torch.tensor([self.classes.index(label)]))

    def answer(self, test: Dataset) -> list[Answer]:
        scores = self.model.predict(features_of(test))
        scores[:, self.model.cK == 0] = -torch.inf  # classes that have not come yet
        best = scores.softmax(1).max(1)
        return [(self.classes[at], float(share), False) for share, at in zip(best.values, best.indices, strict=True)]


class Sgd:
    def __init__(self, classes: list[str], width: int) -> None:
        from sklearn.linear_model import SGDClassifier

        self.classes, self.model = classes, SGDClassifier(random_state=0)

    def learn(self, encoded: Encoded, labels: list[str]) -> None:
        self.model.partial_fit(encoded.features.numpy(), labels, classes=self.classes)

    def answer(self, test: Dataset) -> list[Answer]:
        return [(str(label), 1.0, False) for label in self.model.predict(features_of(test).numpy())]


PEERS = {"avalanche": StreamingLda, "sklearn": Sgd}


def main(data: list[Path], learners: str = "guarded,memory,avalanche,sklearn", seeds: str = "1,2,3") -> None:
    default = engine_for()

    def contestant(name: str, train: Dataset) -> Contestant:
        if name in PEERS:
            return PEERS[name](sorted(set(train.labels)), default.backbone.width)
        return EngineContestant(Engine(default.bundle, LearningConfig(method=name), default.backbone))

    for folder in data:
        train, test = load(folder, default)
        for name in learners.split(","):
            streams = (ordered(train, "si-blurry", int(seed)) for seed in seeds.split(","))
            runs = [summarize(replay(contestant(name, train), stream, test, 64)) for stream in streams]
            means = {key: statistics.fmean(run[key] for run in runs) for key in runs[0]}
            emit(data=folder.name, learner=name, **means, a_last_by_seed=[round(run["a_last"], 2) for run in runs])


if __name__ == "__main__":
    typer.run(main)
