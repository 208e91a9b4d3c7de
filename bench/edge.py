"""An ONNX file against the model that it came from: python -m bench.edge DATA [--method M] [--good LABEL]"""

import dataclasses
import random
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import typer

from bench.common import emit
from streamalign import Learner, LearningConfig, Prediction, storage
from streamalign.edge.write import write_onnx
from streamalign.encoder.hardware import tune_process
from streamalign.export import Export
from streamalign.images import decode
from streamalign_client import read_labeled

_BATCH = 64


def main(data: Path, method: str = "guarded", good: str | None = None, teach: int = 1500, ask: int = 500) -> None:
    """The default learner runs the server's predictor, in the number types that a server would choose."""
    tune_process()
    items = read_labeled(data)
    random.Random(0).shuffle(items)
    asked, taught = items[:ask], items[ask : ask + teach]
    learner = Learner(config=LearningConfig(method=method, good=(good,) if good else ()), device="cpu")
    for start in range(0, len(taught), _BATCH):
        batch = taught[start : start + _BATCH]
        learner.learn([item.path for item in batch], [item.label for item in batch])
    with tempfile.TemporaryDirectory() as folder:
        saved, file = Path(folder, "model"), Path(folder, "model.onnx")
        learner.save(saved)
        export = Export.read(saved)
        images = np.stack([decode(item.path, learner._engine.framing.size) for item in asked])
        exact = dataclasses.replace(export, config=export.config.model_copy(update={"precision": "fp32"}))
        saved.write_bytes(storage.dumps(exact))
        models = {"server": learner, "fp32": Learner.load(saved, device="cpu")}
        answers = {name: model.predict(list(images), len(learner.classes) + 1) for name, model in models.items()}
        truth = np.array([item.label for item in asked])
        for name, predictions in answers.items():
            emit(model=name, accuracy=100 * np.mean(truth == [each.label for each in predictions]))
        for int8 in (False, True):
            metadata = write_onnx(export, file, int8)
            outputs = run(file, images)
            accuracy = 100 * np.mean(np.array(metadata["labels"])[outputs["probabilities"].argmax(1)] == truth)
            emit(file="int8" if int8 else "fp32", megabytes=file.stat().st_size / 1e6, accuracy=accuracy)
            for name, predictions in answers.items():
                emit(against=name, **compare(outputs, metadata, predictions))


def run(file: Path, images: np.ndarray) -> dict[str, np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(file, options)
    parts = [session.run(None, {"images": part}) for part in np.array_split(images, len(images) // 2)]
    columns = zip(session.get_outputs(), zip(*parts, strict=True), strict=True)
    return {output.name: np.concatenate(column) for output, column in columns}


def compare(outputs: dict[str, np.ndarray], metadata: dict, predictions: list[Prediction]) -> dict[str, float]:
    labels = metadata["labels"]
    shares = [{each.label: each.confidence for each in prediction.top} for prediction in predictions]
    expected, found = np.array([[row[label] for label in labels] for row in shares]), outputs["probabilities"]
    differs = found.argmax(1) != expected.argmax(1)
    figures = {
        "same_label": 100 * np.mean(~differs),
        "highest_confidence_of_the_others": float(expected.max(1)[differs].max(initial=0)),
        "probability_error": f"{np.abs(found - expected).max():.1e}",
    }
    if "defect_score" in outputs:
        rejects = outputs["defect_score"] > metadata["defect_threshold"]
        figures["same_verdict"] = 100 * np.mean(rejects == [each.verdict == "reject" for each in predictions])
    return figures


if __name__ == "__main__":
    typer.run(main)
