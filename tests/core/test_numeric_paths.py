"""The same step in bf16, in little memory, and on a GPU. Without a GPU, meta tensors check where things are placed."""

import pytest
import torch

from streamalign import Learner, LearningConfig
from streamalign.adaptation import trainer
from streamalign.adaptation.records import Sample
from streamalign.encoder.pacing import saving_memory
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from streamalign.model.runner import runner_for
from tests.support import tiny

ADAPTERS = ["lora", "full", "dualprompt"]


def taught(bundle, adapter, device="cpu", low_memory=False, **config):
    settings = LearningConfig(**tiny.LEARNING | {"method": "streamalign", "adapter": adapter} | config)
    engine, (images, labels) = Engine(bundle, settings, torch.device(device)), tiny.batch(0, size=24)
    pixels = torch.stack(Learner(bundle, settings, device="cpu")._pixels(images))
    with saving_memory(low_memory):
        state, _ = engine.apply(engine.start(), Learn(pixels, labels))
    runner = runner_for(engine.backbone)
    (best,) = runner.start([pixels], [(engine.predictor(engine.solve(state)), slice(None), 1)])()
    return state.adaptation.classification_loss, best["confidences"][:, 0].tolist()


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize(
    ("path", "tolerance"),
    [
        ({"low_memory": True}, 2e-3),
        ({"precision": "bf16"}, 0.05),
        ({"precision": "bf16", "low_memory": True}, 0.05),
        pytest.param(
            {"device": "cuda"}, 5e-3, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
        ),
    ],
)
def test_another_path_gives_nearly_the_same_model(bundle, adapter, path, tolerance):
    (loss, confidences), (expected_loss, expected) = taught(bundle, adapter, **path), taught(bundle, adapter)
    assert loss == pytest.approx(expected_loss, abs=tolerance)
    assert confidences == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_step_stays_on_its_device_and_reads_nothing_back(bundle, adapter, monkeypatch):
    """A meta tensor refuses both to mix with a CPU tensor and to show its value."""
    monkeypatch.setattr(trainer, "_finished", lambda adaptation, *figures: adaptation)
    engine = Engine(bundle, LearningConfig(**tiny.LEARNING, adapter=adapter), torch.device("meta"))
    hidden = engine.backbone.hidden(engine.backbone.blank(8))
    samples = [Sample(row, row % 3, 0, hidden[row], torch.zeros(engine.backbone.width)) for row in range(8)]
    stepped = engine.trainer.steps(engine.trainer.fresh(), [samples])
    assert all(value.is_meta for value in (*stepped.weights.values(), *vars(stepped.geometry).values()))
