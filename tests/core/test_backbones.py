import re

import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

from streamalign import Bundle, ConfigError, Learner, LearningConfig, StorageError, storage
from streamalign.adaptation.adapters import Lora
from streamalign.encoder.load import Encoder, _check_against, load_pretrained
from streamalign.encoder.pacing import saving_memory
from streamalign.encoder.run import Backbone
from streamalign_prep import PrepConfig, prepare
from tests.support import tiny

CPU = torch.device("cpu")
SMALL = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 48, "patch_size": 8}


def features_and_input(encoder, blocks=2, low_memory=False):
    size = encoder.spec.image_size
    pixels = torch.randint(256, (2, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))
    backbone = Backbone(encoder, blocks, CPU, "fp32")
    normalized = (pixels / 255 - torch.tensor(encoder.spec.mean)) / torch.tensor(encoder.spec.std)
    with saving_memory(low_memory):
        return backbone.features(backbone.hidden(pixels)), normalized.permute(0, 3, 1, 2)


def assert_close(found, expected):
    assert (found - expected).norm() < 2e-3 * expected.norm()  # the trunk's output is rounded to fp16


def shaken(model):
    """Fresh biases and layer scales are near zero, and would hide a part that is left out."""
    for parameter in model.eval().requires_grad_(False).parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("size", [48, 32])
@pytest.mark.parametrize("kind", ["ViTForImageClassification", "ViTModel", "Dinov2Model"])
def test_a_local_checkpoint_gives_transformers_features(kind, size, tmp_path):
    torch.manual_seed(0)
    model_class = getattr(transformers, kind)
    extra = {"intermediate_size": 80} if kind.startswith("ViT") else {"layerscale_value": 0.7}
    model = shaken(model_class(model_class.config_class(**SMALL, **extra)))
    model.save_pretrained(tmp_path)
    found, images = features_and_input(load_pretrained(str(tmp_path), size))
    options = {"interpolate_pos_encoding": True} if kind.startswith("ViT") else {}
    assert_close(found, model.base_model(images, **options).last_hidden_state[:, 0])


@pytest.mark.parametrize("name", ["small", "base"])
def test_a_named_bundle_gives_transformers_features(name):
    bundle = Bundle.load(name)
    found, images = features_and_input(bundle.encoder)
    with torch.no_grad():
        assert_close(found, transformers.AutoModel.from_pretrained(f"facebook/dinov2-{name}")(images).pooler_output)
    assert bundle.encoder.spec == bundle.manifest.encoder
    assert bundle.prior.within.shape == (found.shape[1],) * 2


def test_a_folder_comes_before_a_name(bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bundle.save("base")
    assert Bundle.load("base").manifest.id == bundle.manifest.id
    with pytest.raises(StorageError, match="name small or base"):
        Bundle.load("large")


@pytest.mark.parametrize("size", [48, 32])
@pytest.mark.parametrize("whole", [True, False], ids=["with text", "vision only"])
def test_siglip_gives_transformers_features(whole, size, tmp_path):
    torch.manual_seed(0)
    vision = SMALL | {"hidden_size": 98, "intermediate_size": 128}  # 98 · (128 / 98) is under 128
    text = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    if whole:
        model = transformers.SiglipModel(transformers.SiglipConfig(text_config=text, vision_config=vision))
    else:
        model = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**vision))
    shaken(model).save_pretrained(tmp_path)
    found, images = features_and_input(load_pretrained(str(tmp_path), size))
    tower = model.vision_model if whole else model
    assert_close(found, tower(images, interpolate_pos_encoding=True).pooler_output)


def save_in_timms_layout(folder, name, **model_args):
    torch.manual_seed(0)
    model = shaken(timm.create_model(name, num_classes=0, **model_args))
    timm.models.save_for_hf(model, folder, model_args=model_args, safe_serialization=True)
    return model


def test_model_args_are_applied_and_stored(tmp_path):
    model = save_in_timms_layout(tmp_path, "test_vit", act_layer="quick_gelu", depth=3, img_size=32)
    encoder = load_pretrained(str(tmp_path))
    stored = storage.loads(Encoder, storage.dumps(encoder), "the encoder")
    found, images = features_and_input(stored)
    assert_close(found, model(images))


def test_an_encoder_that_differs_from_its_source_is_refused(tmp_path):
    model = save_in_timms_layout(tmp_path, "test_vit", depth=2, img_size=32)
    spec = load_pretrained(str(tmp_path), 32).spec
    other = spec.model_copy(update={"arguments": spec.arguments | {"act_layer": "quick_gelu"}})
    with pytest.raises(ConfigError, match="other features"):
        _check_against(model, Encoder(other, model.state_dict()))


EVAS = [
    "vit_small_patch16_dinov3",
    "vit_small_plus_patch16_dinov3_qkvb",
    "eva02_tiny_patch14_224",
    "eva02_base_patch14_224",
    "vit_pe_core_tiny_patch16_384",
    "vit_small_patch16_rope_mixed_224",
]
NARROW = {"embed_dim": 64, "num_heads": 2, "depth": 3, "img_size": 64, "patch_size": 16}


@pytest.mark.parametrize("size", [64, 48])
@pytest.mark.parametrize("name", EVAS)
def test_an_eva_gives_timms_features_and_trains_what_it_serves(name, size, tmp_path):
    model = save_in_timms_layout(tmp_path, name, **NARROW)
    model.set_input_size(img_size=(size, size))
    encoder = load_pretrained(str(tmp_path), size)
    found, images = features_and_input(encoder)
    assert_close(found, model(images))

    backbone = Backbone(encoder, 2, CPU, "fp32")
    lora, hidden = Lora(backbone.tail, backbone.width, LearningConfig()), backbone.hidden(backbone.blank(1))
    weights = {key: value + 0.1 * torch.randn_like(value) for key, value in lora.initial(torch.Generator()).items()}
    assert_close(lora.bind(weights)(hidden, found), lora.freeze(weights)(hidden, found))


def test_an_eva_is_refined_and_learns(bundle_dir, tmp_path):
    save_in_timms_layout(tmp_path / "eva", EVAS[1], **NARROW)
    images = sorted((bundle_dir.parent / "images").rglob("*.png"))[::3]
    prepare(images, tmp_path / "bundle", PrepConfig(backbone=str(tmp_path / "eva"), meta_epochs=1, clusters=10))
    learner = Learner(
        Bundle.load(tmp_path / "bundle"), LearningConfig(**tiny.LEARNING, near_copies=False), device="cpu"
    )
    assert learner.learn(*tiny.batch(0, size=32)).loss > 0
    images, labels = tiny.batch(1)
    assert [prediction.label for prediction in learner.predict(images)] == labels


@pytest.mark.parametrize(
    ("name", "model_args", "size"),
    [("deit_tiny_distilled_patch16_224", NARROW, 64), ("beit_base_patch16_224", NARROW, 64), ("test_maxvit", {}, 50)],
)
def test_an_unsupported_timm_model_gets_the_list_of_what_works(name, model_args, size, tmp_path):
    save_in_timms_layout(tmp_path, name, **model_args)
    with pytest.raises(ConfigError, match=r"is not supported: it is a \w+.*These work: .*DINOv3.*'siglip'") as refusal:
        features_and_input(load_pretrained(str(tmp_path), size))
    assert not re.search("tensor|shape", str(refusal.value).removeprefix(str(tmp_path)))


def test_a_checkpoint_with_more_than_its_config_says_is_refused(tmp_path):
    transformers.Dinov2Model(transformers.Dinov2Config(**SMALL)).save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    save_file(load_file(file) | {"embeddings.register_tokens": torch.zeros(1, 4, 32)}, tmp_path / "more")
    (tmp_path / "more").replace(file)
    with pytest.raises(ConfigError, match="register_tokens"):
        load_pretrained(str(tmp_path))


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
    found, images = features_and_input(encoder, blocks, low_memory=True)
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
    (tmp_path / "model").write_bytes((tmp_path / "model").read_bytes().replace(b'"format":"3"', b'"format":"9"'))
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
