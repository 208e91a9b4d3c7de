import pytest
import timm
import torch
import transformers

from streamalign import Bundle, ConfigError, Learner, StorageError
from streamalign.encoder.load import load_pretrained
from streamalign.encoder.pacing import frugally
from streamalign.encoder.run import Backbone
from streamalign_prep import PrepConfig, prepare
from tests.support import tiny

CPU = torch.device("cpu")
SMALL = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 48, "patch_size": 8}


def features_and_input(encoder, blocks=2, frugal=False):
    size = encoder.spec.image_size
    pixels = torch.randint(256, (2, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))
    backbone = Backbone(encoder, blocks, CPU, "fp32")
    normalized = (pixels / 255 - torch.tensor(encoder.spec.mean)) / torch.tensor(encoder.spec.std)
    with frugally(frugal):
        return backbone.features(backbone.hidden(pixels)), normalized.permute(0, 3, 1, 2)


def assert_close(found, expected):
    assert (found - expected).norm() < 2e-3 * expected.norm()  # the trunk's output is rounded to fp16


@pytest.mark.parametrize("size", [48, 32])
@pytest.mark.parametrize("kind", ["ViTForImageClassification", "ViTModel", "Dinov2Model"])
def test_a_local_checkpoint_gives_transformers_features(kind, size, tmp_path):
    torch.manual_seed(0)
    model_class = getattr(transformers, kind)
    extra = {"intermediate_size": 80} if kind.startswith("ViT") else {"layerscale_value": 0.7}
    model = model_class(model_class.config_class(**SMALL, **extra)).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path)
    found, images = features_and_input(load_pretrained(str(tmp_path), size))
    options = {"interpolate_pos_encoding": True} if kind.startswith("ViT") else {}
    assert_close(found, model.base_model(images, **options).last_hidden_state[:, 0])


def test_the_default_bundle_gives_transformers_features():
    found, images = features_and_input(Bundle.default().encoder)
    with torch.no_grad():
        assert_close(found, transformers.AutoModel.from_pretrained("facebook/dinov2-small")(images).pooler_output)


def test_a_timm_convnet_from_the_hub_gives_timms_features():
    found, images = features_and_input(load_pretrained("resnet18.a1_in1k", 96))
    with torch.no_grad():
        assert_close(found, timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()(images))


@pytest.mark.parametrize("blocks", [1, 99])
@pytest.mark.parametrize(
    "name", ["test_vit", "test_vit2", "test_vit3", "test_resnet", "test_convnext", "test_efficientnet"]
)
def test_the_halves_of_a_timm_model_make_the_whole(name, blocks, tmp_path):
    encoder = load_pretrained(str(tiny.write_backbone(tmp_path, name)), 64)
    found, images = features_and_input(encoder, blocks, frugal=True)
    assert_close(found, encoder.build()(images))


def test_a_backbone_that_cannot_be_used_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"no config\.json"):
        load_pretrained(str(tmp_path))
    with pytest.raises(ConfigError, match="no_such_net"):
        load_pretrained("no_such_net")
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(ConfigError, match="'bert'"):
        load_pretrained(str(tmp_path))
    transformers.ViTConfig().save_pretrained(tmp_path)
    with pytest.raises(ConfigError, match="patch size, 16"):
        load_pretrained(str(tmp_path), 100)


def test_damage_to_a_stored_file_is_found(bundle, make_learner, tmp_path):
    bundle.save(tmp_path / "bundle")
    with pytest.raises(StorageError, match="not an empty folder"):
        bundle.save(tmp_path / "bundle")
    weights = tmp_path / "bundle/encoder.safetensors"
    data = weights.read_bytes()
    for damaged, words in ((data[:-9], "truncated"), (data[:-9] + b"x" + data[-8:], "checksum")):
        weights.write_bytes(damaged)
        with pytest.raises(StorageError, match=words):
            Bundle.load(tmp_path / "bundle")
    make_learner().save(tmp_path / "model")
    (tmp_path / "model").write_bytes((tmp_path / "model").read_bytes().replace(b'"format":"1"', b'"format":"9"'))
    with pytest.raises(StorageError, match="upgrade"):
        Learner.load(tmp_path / "model")


def test_prep_in_bf16_stays_close_to_fp32(bundle_dir, tmp_path):
    images, backbone = sorted((bundle_dir.parent / "images").rglob("*.png"))[:24], str(bundle_dir.parent / "backbone")
    low, high = (
        prepare(
            images,
            tmp_path / precision,
            PrepConfig(backbone=backbone, image_size=32, meta_epochs=1, clusters=4, precision=precision),
        ).prior
        for precision in ("bf16", "fp32")
    )
    assert 0 < (low.mean - high.mean).norm() < 0.05 * high.mean.norm()
