import io
import os

import pytest
from PIL import Image, ImageDraw, ImageFilter

from streamalign_client import ReadError, read_labeled
from tests.support.datasets import opened, photo, taught, write

PETS = {"cat": 1, "dog": 1}


def mask():
    image = Image.new("L", (48, 32))
    ImageDraw.Draw(image).ellipse((5, 5, 15, 15), fill=255)
    image.filter(ImageFilter.GaussianBlur(0.5)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        ("photos/cat/a.jpg photos/dog/b.jpg", PETS),
        ("Data_Set/images/cat/a.jpg Data_Set/images/dog/b.jpg", PETS),
        ("photos/cat/a.jpg photos/cover.jpg", {"cat": 1}),
        ("cat/Imgs/a.jpg dog/Imgs/b.jpg", PETS),
        ("cat/2024-01-05/a.jpg cat/cam2/b.jpg dog/2024-01-05/c.jpg dog/cam2/d.jpg", {"cat": 2, "dog": 2}),
        ("good/day1/a.jpg good/day2/b.jpg", {"good": 2}),
        ("cat/siamese/a.jpg dog/pug/b.jpg", PETS),
        ("train/a.jpg bus/b.jpg bullet_train/c.jpg", {"train": 1, "bus": 1, "bullet_train": 1}),
        ("train/Imgs/a.jpg bus/Imgs/b.jpg test_tube/Imgs/c.jpg", {"train": 1, "bus": 1, "test_tube": 1}),
        ("valid/a.jpg invalid/b.jpg", {"valid": 1, "invalid": 1}),
        ("mask/a.jpg no_mask/b.jpg", {"mask": 1, "no_mask": 1}),
        ("2023/a.jpg 2024/b.jpg", {"2023": 1, "2024": 1}),
        ("cat/a.jpg cat/masks/a.png dog/b.jpg dog/depth/b.png", PETS),
        ("cat/rgb/a.png cat/gt/a.png cat/xyz/a.tiff dog/rgb/b.png dog/gt/b.png dog/xyz/b.tiff", PETS),
        ("cat/a.jpg cat/a_depth.png dog/b_rgb.png dog/b_depth.png dog/b_mask.png", PETS),
        ("photos/cover.jpg photos/mask/a.jpg photos/no_mask/b.jpg", {"mask": 1, "no_mask": 1}),
        (
            "cat/a.jpg dog/b.jpg no_label/c.jpg _unlabeled/d.jpg To-Sort/e.jpg cat/deleted/f.jpg #recycle/cat/g.jpg",
            PETS,
        ),
        ("trash/a.jpg recycle/b.jpg color/c.jpg", {"trash": 1, "recycle": 1, "color": 1}),
        ("cat/siamese/a.jpg dog/b.jpg", PETS),
        ("Fruit/Apple/Gala/a.jpg Fruit/Kiwi/b.jpg Greens/Leek/day1/c.jpg", {"Gala": 1, "Kiwi": 1, "Leek": 1}),
        ("cat/images/a.jpg cat/masks/a.png dog/images/b.jpg dog/masks/b.png", PETS),
    ],
)
def test_the_classes_are_found_at_their_level(tmp_path, files, classes):
    assert taught(write(tmp_path, files)) == classes


@pytest.mark.parametrize(
    ("files", "train", "test"),
    [
        ("Training/cat/a.jpg Training/dog/b.jpg Testing/cat/c.jpg", PETS, {"cat": 1}),
        (
            "train/good/a.png test/good/b.png test/crack/c.png ground_truth/crack/c_mask.png",
            {"good": 1},
            {"crack": 1, "good": 1},
        ),
        ("bottle/train/good/a.png bottle/test/crack/c.png bottle/ground_truth/crack/c.png", {"good": 1}, {"crack": 1}),
        ("seg_train/seg_train/cat/a.jpg seg_test/seg_test/dog/b.jpg seg_pred/seg_pred/c.jpg", {"cat": 1}, {"dog": 1}),
        ("train_set/cat/a.jpg val2017/dog/b.jpg test/c.jpg", {"cat": 1}, {"dog": 1}),
        ("cat/train/a.jpg cat/test/b.jpg dog/train/c.jpg", PETS, {"cat": 1}),
        ("cat/a.jpg dog/b.jpg test/cat/c.jpg", PETS, {"cat": 1}),
        ("train/train/a.jpg train/test/b.jpg test/train/c.jpg", {"test": 1, "train": 1}, {"train": 1}),
        ("train_small/cat/a.jpg Test-v2/dog/b.jpg train_masks/cat/a.png", {"cat": 1}, {"dog": 1}),
        ("train/cat/a.jpg train_extra/dog/b.jpg test_public/cat/c.jpg test_private/d.jpg", PETS, {"cat": 1}),
        ("images/train/cat/a.jpg images/valid/cat/b.jpg labels/train/a.txt", {"cat": 1}, {"cat": 1}),
    ],
)
def test_only_the_training_split_is_taught(tmp_path, files, train, test):
    found = opened(write(tmp_path, files))
    assert (found.to_teach().classes, found.held_out().classes, found.to_score().classes) == (train, test, test)


def test_a_qualified_split_can_be_asked_for_and_named_in_a_manifest(tmp_path):
    write(tmp_path, "set/train/cat/a.jpg set/test_seen/cat/b.jpg set/test_unseen/dog/c.jpg")
    assert (taught(tmp_path / "set", split="test"), taught(tmp_path / "set", split="test_unseen")) == (PETS, {"dog": 1})
    for rows in ("a.jpg,cat,train_v2\nb.jpg,dog,test_v2", "train_v2/a.jpg,cat\ntest_v2/b.jpg,dog"):
        assert taught(write(tmp_path, {"m.csv": f"path,label,split\n{rows}"}) / "m.csv") == {"cat": 1}
    assert taught(write(tmp_path, {"m.csv": "path,label\ntest_rig/a.jpg,cat\nb.jpg,dog"}) / "m.csv") == PETS


def test_a_folder_of_unlabeled_files_is_named_and_can_be_a_class(tmp_path):
    assert "2 unlabeled" in opened(write(tmp_path, "dent/a.png no_label/b.png no_label/c.png")).notes[0]
    assert taught(tmp_path, keep_folder=["no_label"]) == {"dent": 1, "no_label": 2}


def test_nested_folders_give_labels_with_their_parents(tmp_path):
    write(tmp_path, "train/Fruit/Apple/Gala/a.jpg train/Fruit/Kiwi/b.jpg train/Greens/Leek/c.jpg test/Fruit/Gala/d.jpg")
    assert (taught(tmp_path), opened(tmp_path).held_out().classes) == ({"Gala": 1, "Kiwi": 1, "Leek": 1}, {"Gala": 1})
    assert list(taught(tmp_path, nested=True)) == ["Fruit > Apple > Gala", "Fruit > Kiwi", "Greens > Leek"]
    assert list(opened(tmp_path, nested=True).held_out().classes) == ["Fruit > Apple > Gala"]
    assert list(taught(tmp_path, nested=True, label_level=3)) == ["Apple > Gala", "Kiwi", "Leek"]
    assert list(taught(tmp_path / "train/Fruit", label_level=-1)) == ["Gala", "Kiwi"]
    assert taught(tmp_path, label_level=2) == {"Fruit": 2, "Greens": 1}


def test_a_test_split_is_taught_only_when_asked_for(tmp_path):
    write(tmp_path, "both/train/cat/a.jpg both/Test/dog/b.jpg only/test/dog/b.jpg odd/cat/a.jpg odd/test/b.jpg")
    assert (taught(tmp_path / "both", split="test"), taught(tmp_path / "both", split="all")) == ({"dog": 1}, PETS)
    assert taught(tmp_path / "both/Test") == {"dog": 1}
    assert [item.label for item in read_labeled(tmp_path / "both", split="train")] == ["cat"]
    assert opened(tmp_path / "both", split="test").held_out() is None
    with pytest.raises(ReadError, match="pass --split test"):
        taught(tmp_path / "only")
    with pytest.raises(ReadError, match="'val'; it has 'test', 'train'"):
        taught(tmp_path / "both", split="val")
    odd = opened(tmp_path / "odd")
    assert (odd.to_teach().classes, "--label-level" in odd.notes[0]) == ({"cat": 1}, True)
    assert taught(tmp_path / "odd", label_level=1) == {"cat": 1, "test": 1}


@pytest.mark.parametrize(
    ("files", "level", "classes"),
    [
        ("pets/cat/a.jpg pets/dog/b.jpg", 2, PETS),
        ("north/cat/a.jpg north/dog/b.jpg south/cat/c.jpg", 2, {"cat": 2, "dog": 1}),
        ("day1/cat/a.jpg day2/dog/b.jpg", 2, PETS),
        ("images/cat/a.jpg images/dog/b.jpg docs/figure.png", 2, PETS),
        ("train/cat/a.jpg train/dog/b.jpg extra/c.jpg", 2, PETS),
        ("nut/train/good/a.jpg nut/test/bent/b.jpg screw/train/good/c.jpg", 3, {"good": 2}),
    ],
)
def test_a_doubt_about_the_level_is_named_with_its_fix(tmp_path, files, level, classes):
    with pytest.raises(ReadError, match=f"--label-level 1 for .* or --label-level {level} for"):
        taught(write(tmp_path, files))
    assert taught(tmp_path, label_level=level) == classes


@pytest.mark.parametrize("files", ["images/a.jpg", "train/a.jpg test/b.jpg", "images/a.jpg masks/a.png", "notes.txt"])
def test_folders_that_name_no_class(tmp_path, files):
    with pytest.raises(ReadError, match="no labeled images"):
        taught(write(tmp_path, files))


def test_masks_beside_their_photos_are_passed_over(tmp_path):
    twins = {
        f"crack/Imgs/{n}.{kind}": content for n in range(12) for kind, content in (("jpg", photo()), ("png", mask()))
    }
    marked = {"free/a.png": photo(), "free/a_mask.png": mask(), "free/b.bmp": photo(), "free/b_GT.bmp": mask()}
    found = opened(write(tmp_path, twins | marked | {"free/gas_mask.png": photo()}))
    assert {item.path.suffix for item in found.to_teach() if item.label == "crack"} == {".jpg"}
    assert [item.name for item in found.to_teach() if item.label == "free"] == ["a.png", "b.bmp", "gas_mask.png"]
    assert "14 masks" in found.notes[0]
    assert taught(tmp_path, keep_masks=True) == {"crack": 24, "free": 5}


def test_a_twin_that_looks_like_a_photo_is_not_dropped_in_silence(tmp_path):
    write(tmp_path, {"cat/1.jpg": photo(1), "cat/1.png": photo(2, "PNG")})
    with pytest.raises(ReadError, match=r"--exclude '\*.png'"):
        taught(tmp_path)
    found = opened(write(tmp_path, {"cat/2.jpg": photo(3)}))
    assert (found.to_teach().classes, "cat/1.png" in found.notes[0]) == ({"cat": 3}, True)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"include": ["*.jpg"]}, "a.JPG c.jpg d.jpg"),
        ({"include": ["cat"], "exclude": ["2024"]}, "a.JPG b.png"),
        ({"exclude": ["cat/*.png", "./dog/"]}, "c.jpg a.JPG"),
        ({"include": ["cat/**/*.jpg"]}, "a.JPG c.jpg"),
        ({"exclude": ["c*.png"]}, "a.JPG b.png c.jpg d.jpg"),
    ],
)
def test_patterns(tmp_path, options, names):
    write(tmp_path, "cat/a.JPG cat/b.png cat/2024/c.jpg dog/d.jpg")
    assert {item.name for item in read_labeled(tmp_path, **options)} == set(names.split())


def test_patterns_that_leave_nothing(tmp_path):
    with pytest.raises(ReadError, match="patterns leave out every image"):
        taught(write(tmp_path, "cat/a.jpg"), include=["*.png"])


def test_names_that_are_not_utf8(tmp_path):
    latin = os.fsdecode("Käse".encode("latin-1"))
    (item,) = read_labeled(write(tmp_path / latin, {f"cheese/{latin}.jpg": "content"}))
    assert (item.label, item.name, item.read()) == ("cheese", "K\ufffdse.jpg", b"content")
    with pytest.raises(ReadError, match=r"K\\xe4se .* is not UTF-8"):
        taught(write(tmp_path / "other", f"{latin}/a.jpg"))


def test_the_orders_of_a_stream(tmp_path):
    part = opened(write(tmp_path, " ".join(f"{'bad' if n < 2 else 'good'}/{n}.jpg" for n in range(8)))).to_teach()
    first, again, other = ([item.name for item in part.shuffled(seed)] for seed in (1, 1, 2))
    assert first == again != other
    assert sorted(first) == sorted(other) == [item.name for item in part]
    assert "".join(item.name[0] for item in part.interleaved()) == "20345167"
