"""The int8 trunk on the real default backbone, and the threads that share a batch."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import timm
import torch
from sklearn.datasets import load_sample_images
from torch.nn import functional

from streamalign import Bundle
from streamalign.encoder import cores, int8
from streamalign.encoder.load import Encoder, EncoderSpec
from streamalign.encoder.pacing import give_way, saving_memory
from streamalign.encoder.run import Backbone
from streamalign.images import decode
from streamalign.model.engine import Engine
from tests.support import tiny

CPU, HALF = torch.device("cpu"), (0.5, 0.5, 0.5)
on_x86 = pytest.mark.skipif(not int8.is_available(), reason="int8 needs Linux on an x86 processor with AVX2")


@pytest.fixture(scope="module")
def encoder():
    return Bundle.default().encoder


@pytest.fixture(scope="module")
def fast(encoder):
    return Backbone(encoder, 2, CPU)


@pytest.fixture(scope="module")
def pixels():
    photos = load_sample_images().images
    return torch.from_numpy(np.stack([decode(each, 168) for each in (*photos, photos[0][:99, :99], 0 * photos[0])]))


@on_x86
def test_int8_stays_close_to_fp32(encoder, fast, pixels):
    exact = Backbone(encoder, 2, CPU, "fp32")
    assert (fast.precision.startswith("int8"), exact.precision) == (True, "fp32")
    assert not torch.equal(fast.hidden(pixels[:1]), exact.hidden(pixels[:1]))
    flat = torch.stack([torch.full_like(pixels[0], level) for level in (0, 128, 255)])
    images = torch.cat([pixels[:3], flat])
    assert functional.cosine_similarity(*(each.features(each.hidden(images)) for each in (fast, exact))).min() > 0.99


@on_x86
def test_int8_gives_an_image_the_same_bits_in_any_batch_and_on_any_number_of_cores(encoder, fast, pixels, request):
    with saving_memory():
        alone = fast.hidden(pixels)
    assert torch.equal(fast.hidden(pixels), alone)
    request.getfixturevalue("two_cores")
    wider = Backbone(encoder, 2, CPU)
    assert torch.equal(wider.hidden(pixels[1:]), alone[1:])
    assert torch.equal(wider.hidden(pixels[:1]), alone[:1])


@on_x86
def test_int8_gives_the_same_bits_as_a_matmul_and_as_a_convolution(encoder, fast, pixels, monkeypatch):
    has_vnni = torch.cpu._is_vnni_supported()
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: not has_vnni)
    assert torch.equal(Backbone(encoder, 2, CPU).hidden(pixels), fast.hidden(pixels))


def small_vit(**arguments):
    """Its norms, scales and biases are far from their starting values, so that leaving one out shows."""
    arguments |= {"img_size": 32, "patch_size": 8, "embed_dim": 256, "num_heads": 4, "depth": 3}
    generator = torch.Generator().manual_seed(0)
    weights = timm.create_model("vit_base_patch16_224", num_classes=0, **arguments).state_dict()
    for value in weights.values():
        value.normal_(0, 1 if value.dim() == 1 else 0.05, generator=generator)
    spec = EncoderSpec(
        source="test", architecture="vit_base_patch16_224", arguments=arguments, image_size=32, mean=HALF, std=HALF
    )
    return Encoder(spec, weights)


@on_x86
@pytest.mark.parametrize(
    "arguments",
    [
        {"init_values": 1.0, "reg_tokens": 2, "no_embed_class": True},
        {"qkv_bias": False, "qk_norm": True, "pre_norm": True},
        {"scale_attn_norm": True, "scale_mlp_norm": True, "act_layer": "gelu_tanh", "global_pool": "avg"},
    ],
)
def test_int8_computes_each_kind_of_block(arguments):
    backbone = Backbone(small_vit(**arguments), 1, CPU)
    pixels = backbone.blank(3).random_(256, generator=torch.Generator().manual_seed(0))
    exact = backbone.trunk(pixels)
    assert 1e-3 < (backbone.hidden(pixels) - exact).norm() / exact.norm() < 0.04


def test_a_block_that_the_graph_cannot_compute_keeps_floating_point():
    assert "int8" not in Backbone(small_vit(act_layer="quick_gelu"), 1, CPU).precision


@on_x86
def test_an_encoder_that_int8_would_spoil_keeps_floating_point(encoder):
    """One channel is made huge and its weights tiny, which changes nothing but the range."""
    weights = {name: value.clone() for name, value in encoder.weights.items()}
    for block in range(10):
        weights[f"blocks.{block}.norm2.weight"][0] *= 1e4
        weights[f"blocks.{block}.norm2.bias"][0] *= 1e4
        weights[f"blocks.{block}.mlp.fc1.weight"][:, 0] /= 1e4
    assert "int8" not in Backbone(Encoder(encoder.spec, weights), 2, CPU).precision


@on_x86
def test_extreme_inputs_do_not_overflow_an_int8_layer():
    from streamalign.encoder import int8_graph

    layer = torch.nn.Linear(256, 4, bias=False).requires_grad_(False)
    layer.weight.fill_(1)
    tokens = torch.tensor([[[0.0] + [255.0] * 255, [3.0] * 256, [0.0] * 256, [-5.0, 5.0] * 128]])
    start = int8_graph.ops.parameter(list(tokens.shape), np.float32)
    model = int8_graph.compiled(int8_graph.openvino.Model(int8_graph.linear(start, [layer]), [start]), 1, 1, False)
    assert torch.allclose(torch.from_numpy(model(tokens.numpy())[0]), layer(tokens), rtol=1e-4, atol=1e-2)
    kinds = {node.get_rt_info()["runtimePrecision"].value for node in model.get_runtime_model().get_ops()}
    assert "u8" in kinds


@on_x86
def test_the_quick_gelu_is_far_closer_than_an_8_bit_step():
    from streamalign.encoder import int8_graph

    values, start = torch.linspace(-12, 12, 2000), int8_graph.ops.parameter([2000], np.float32)
    model = int8_graph.compiled(int8_graph.openvino.Model([int8_graph.gelu(start)], [start]), 1, 1, False)
    assert torch.allclose(torch.from_numpy(model(values.numpy())[0]), functional.gelu(values), atol=3e-4)


@on_x86
def test_openvino_does_not_load_its_telemetry(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was loaded')")

    def complaints(module):
        return subprocess.run([sys.executable, "-c", f"import {module}"], cwd=tmp_path, capture_output=True).stderr

    assert b"telemetry was loaded" in complaints("openvino")
    assert complaints("streamalign.encoder.int8_graph") == b""


def test_workers_take_a_core_each_and_leave_other_threads_all_cores(two_cores):
    assert cores.spread([torch.get_num_threads] * 4) == [1] * 4
    later = []
    thread = threading.Thread(target=lambda: later.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    assert [torch.get_num_threads(), *later] == [2, 2]


def test_workers_keep_the_order_and_give_way_like_their_caller(bundle, two_cores):
    backbone, pausing = Backbone(bundle.encoder, 1, CPU, "fp32"), set()
    pixels = backbone.blank(5).random_(256, generator=torch.Generator().manual_seed(0))
    with saving_memory():
        expected = backbone.hidden(pixels)
    token = give_way.set(lambda: pausing.add(threading.current_thread()))
    assert torch.allclose(backbone.hidden(pixels), expected, rtol=2e-3, atol=2e-3)
    give_way.reset(token)
    assert pausing
    assert threading.current_thread() not in pausing


def test_a_solve_gives_way_often_and_answers_the_same(make_learner):
    learner, pauses = make_learner(), []
    learner.learn(*tiny.batch(0))
    fresh, images = Engine(learner._engine.bundle, learner.config, learner._engine.backbone), tiny.batch(1)[0]
    token = give_way.set(lambda: pauses.append(None))
    solution = fresh.solve(learner._state)
    give_way.reset(token)
    assert len(pauses) > 100
    assert fresh.predictor(solution).predict(learner.encode(images), 5) == learner.predict(images, top_k=5)


@pytest.mark.parametrize("adapter", ["lora", "full", "dualprompt"])
def test_a_step_on_two_cores_has_the_gradients_of_one_and_repeats_bit_for_bit(make_learner, two_cores, adapter):
    def moments():
        learner = make_learner(method="streamalign", adapter=adapter)
        for number in range(3):
            learner.learn(*tiny.batch(number))
        return torch.cat([each.flatten() for each in learner._state.adaptation.first_moments.values()])

    with saving_memory():
        alone = moments()
    apart = moments()
    assert (apart - alone).norm() < 0.01 * alone.norm()
    assert all(torch.equal(moments(), apart) for _ in range(3))
