"""Other streaming classifiers on the frozen features and streams of `streamalign eval`, with their own defaults."""

import statistics
from pathlib import Path

import torch
import typer

from bench.common import emit, engine_for, features_of, load
from streamalign import Encoded
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.replay import Answer, ordered, replay
from streamalign.evaluation.scores import summarize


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


class RiverSoftmax:
    def __init__(self, classes: list[str], width: int) -> None:
        from river.linear_model import SoftmaxRegression

        self.model = SoftmaxRegression()

    def learn(self, encoded: Encoded, labels: list[str]) -> None:
        for features, label in zip(encoded.features.tolist(), labels, strict=True):
            self.model.learn_one(dict(enumerate(features)), label)

    def answer(self, test: Dataset) -> list[Answer]:
        # The same sums as predict_one, in one product, since that takes minutes over a test set.
        features, labels = features_of(test), list(self.model.weights)
        rows = [[self.model.weights[label][at] for at in range(features.shape[1])] for label in labels]
        best = (features @ torch.tensor(rows).float().T).softmax(1).max(1)
        assert labels[best.indices[0]] == self.model.predict_one(dict(enumerate(features[0].tolist())))
        return [(labels[at], float(share), False) for share, at in zip(best.values, best.indices, strict=True)]


class Sgd:
    def __init__(self, classes: list[str], width: int) -> None:
        from sklearn.linear_model import SGDClassifier

        self.classes, self.model = classes, SGDClassifier(random_state=0)

    def learn(self, encoded: Encoded, labels: list[str]) -> None:
        self.model.partial_fit(encoded.features.numpy(), labels, classes=self.classes)

    def answer(self, test: Dataset) -> list[Answer]:
        return [(str(label), 1.0, False) for label in self.model.predict(features_of(test).numpy())]


PEERS = {"avalanche": StreamingLda, "river": RiverSoftmax, "sklearn": Sgd}


def main(data: Path, peers: str = ",".join(PEERS), seeds: str = "1,2,3") -> None:
    engine = engine_for(method="memory")
    train, test = load(data, engine)
    for name in peers.split(","):
        runs = [
            summarize(
                replay(
                    PEERS[name](sorted(set(train.labels)), engine.backbone.width),
                    ordered(train, "si-blurry", int(seed)),
                    test,
                    64,
                )
            )
            for seed in seeds.split(",")
        ]
        emit(
            peer=name,
            data=data.name,
            **{key: statistics.fmean(run[key] for run in runs) for key in ("a_auc", "a_last")},
        )


if __name__ == "__main__":
    typer.run(main)
