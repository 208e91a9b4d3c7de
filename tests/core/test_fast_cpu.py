"""The int8 trunk on the real default backbone, and the threads that share a batch."""

import threading

import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_images
from torch.nn import functional

from streamalign import Bundle
from streamalign.backbones import cores, int8
from streamalign.backbones.backbone import Backbone
from streamalign.backbones.encoder import Encoder
from streamalign.backbones.pacing import give_way
from streamalign.images import decode

CPU = torch.device("cpu")
on_x86 = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="int8 needs an x86 processor with AVX2"
)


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


@pytest.fixture
def two_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@on_x86
def test_int8_stays_close_to_fp32(encoder, fast, pixels):
    exact = Backbone(encoder, 2, CPU, "fp32")
    assert (fast.precision.startswith("int8"), exact.precision) == (True, "fp32")
    assert not torch.equal(fast.hidden(pixels[:1]), exact.hidden(pixels[:1]))
    assert functional.cosine_similarity(*(each.features(each.hidden(pixels)) for each in (fast, exact))).min() > 0.98


@on_x86
def test_int8_gives_an_image_the_same_bits_in_any_batch(fast, pixels, request):
    alone = fast.hidden(pixels, frugal=True)
    assert torch.equal(fast.hidden(pixels), alone)
    request.getfixturevalue("two_cores")
    assert torch.equal(fast.hidden(pixels[1:]), alone[1:])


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
    layer = torch.nn.Linear(256, 4, bias=False).requires_grad_(False)
    layer.weight.fill_(1)
    tokens = torch.tensor([[0.0] + [255.0] * 255, [3.0] * 256, [0.0] * 256, [-5.0, 5.0] * 128])
    assert torch.allclose(int8.Int8Linear(layer)(tokens), layer(tokens), rtol=1e-4, atol=1e-2)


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
    expected = backbone.hidden(pixels, frugal=True)
    token = give_way.set(lambda: pausing.add(threading.current_thread()))
    assert torch.allclose(backbone.hidden(pixels), expected, rtol=2e-3, atol=2e-3)
    give_way.reset(token)
    assert pausing
    assert threading.current_thread() not in pausing
