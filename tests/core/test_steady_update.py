"""What an update asks of the host beside a GPU, counted with the stand-in."""

import hashlib
import threading
from unittest import mock

import timm
import torch

from streamalign import LearningConfig
from streamalign.adaptation import guard
from streamalign.bundle import Bundle, Prior
from streamalign.encoder import encoded, graphs
from streamalign.encoder.load import Encoder, EncoderSpec
from streamalign.memory.neighbours import Neighbours
from streamalign.model.changes import Delete
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from tests.support import cuda, tiny


def vit_b(manifest):
    """ViT-B/16 on one patch. More patches would make each operator longer, and add none."""
    name, arguments, half = "vit_base_patch16_224", {"img_size": 16}, (0.5, 0.5, 0.5)
    spec = EncoderSpec(source=name, architecture=name, arguments=arguments, image_size=16, mean=half, std=half)
    with torch.device("meta"):
        shapes = timm.create_model(name, num_classes=0, **arguments).state_dict()
    noise = 0.02 * torch.randn(4 * 768 * 768, generator=torch.Generator().manual_seed(0))
    weights = {name: noise[: each.numel()].view(each.shape) for name, each in shapes.items()}
    prior = Prior(torch.zeros(768), torch.eye(768), 1e-12 * torch.eye(768))  # so that no two images are near-copies
    return Bundle(manifest.model_copy(update={"encoder": spec}), Encoder(spec, weights), prior)


def test_a_steady_update_of_64_images_is_three_graphs_few_operators_and_two_waits(bundle, monkeypatch):
    monkeypatch.setattr(guard, "audit_is_due", lambda *_: False)
    pixels = torch.randint(256, (2, 64, 16, 16, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    first, second = (Learn(each, [*"abcd"] * 16) for each in pixels)
    with cuda.installed(monkeypatch) as log:
        with cuda.Meter():
            engine = Engine(vit_b(bundle.manifest), LearningConfig(precision="fp32", held_out=8), cuda.DEVICE)
            state, _ = engine.apply(engine.start(), first)
            judge = engine.predictor(engine.solve(state))
            assert judge.quick.scorer  # it is built once for each publish
        log.clear()
        with cuda.Meter() as meter:
            new, report = engine.apply(state, second, judge)
    assert (new.adaptation.steps - state.adaptation.steps, report.accuracy_before is None) == (2, False)
    assert (log.total("capture"), log.total("replay"), graphs.failures) == (0, 3, [])
    assert len(meter.on_device) + len(meter.on_host) <= 150
    assert meter.waits == ["cpu", "cpu"]  # for the features, and for the steps' losses


def test_an_image_is_hashed_once_even_beside_samples_whose_files_are_not_known(make_learner):
    engine, pixels = make_learner(method="memory")._engine, torch.from_numpy(tiny.pixels(0, 0))
    state, _ = engine.apply(engine.start(), Learn([pixels], ["a"]))
    change = Learn([pixels.flip(0), pixels, pixels.flip(1)], [*"aaa"], files=[each * 32 for each in "123"])
    with mock.patch.object(encoded, "hashlib", wraps=hashlib) as hashes:
        change.takes_back(state)
        new, report = engine.apply(state, change)
    assert (hashes.sha256.call_count, report.skipped) == (3, (1,))
    expected = encoded.digests([pixels, pixels.flip(0), pixels.flip(1)])
    assert torch.equal(new.ledger.column(lambda page: page.digests), expected)


def test_a_correction_beside_a_solve_leaves_no_voter_of_the_earlier_version(make_learner, monkeypatch):
    monkeypatch.setattr(guard, "fit_mix", lambda *_: {"memory": 0.1, "neighbours": 0.5})
    learner = make_learner(method="guarded")
    learner.learn(*tiny.batch(0, size=48))
    old, corrected, voters_of = learner._state, [], Neighbours.of
    engine = Engine(learner._engine.bundle, learner._engine.config, learner._engine.backbone)
    writer = threading.Thread(target=lambda: corrected.extend(engine.apply(old, Delete("k0"))))

    def overtaken(*arguments):
        if not writer.ident:
            writer.start()
            writer.join(1)  # it should wait for this solve
        return voters_of(*arguments)

    monkeypatch.setattr(Neighbours, "of", overtaken)
    engine.solve(old)
    writer.join()
    found, expected = (each.solve(corrected[0]).views["neighbours"] for each in (engine, learner._engine))
    assert torch.equal(found["columns"], expected["columns"])
