"""For an inspection model, outlines and masks mark the defects of a whole image."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from streamalign_client import ReadError, read_labeled
from tests.support.datasets import opened, photo, pixels_of, taught, write

PHOTO = photo(size=(40, 20))
SPOT = np.zeros((20, 40), dtype=bool)
SPOT[5:10, 10:30] = True
BOX = pytest.approx((0.25, 0.25, 0.75, 0.5))


def mask(pixels=SPOT, form="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), form)
    return file.getvalue()


def marked(source, **options):
    """The label and the marks of each image."""
    images = [item.load() for item in opened(source, good=["Good"], **options).everything()]
    assert not any(image.crop for image in images)
    return [(image.item.label, image.marks) for image in images]


def painted(mark):
    return pixels_of(base64.b64decode(mark["mask"]))


@pytest.mark.parametrize(
    ("image", "name"),
    [
        ("dent/a.jpg", "dent/a.png"),
        ("dent/a.jpg", "dent/a_mask.png"),
        ("dent/a_rgb.jpg", "dent/a_gt.png"),
        ("dent/images/a.jpg", "dent/masks/a.png"),
        ("test/dent/rgb/a.jpg", "test/dent/gt/a.png"),
        ("test/dent/a.jpg", "ground_truth/dent/a_mask.png"),
        ("test/dent/a.jpg", "ground_truth/dent/a/000.png"),
        ("test/dent/a.jpg", "test/ground_truth/dent/a_mask.png"),
        ("Data/Images/dent/a.jpg", "Data/Masks/dent/a.png"),
    ],
)
def test_a_mask_finds_its_photo(tmp_path, image, name):
    write(
        tmp_path, {image: PHOTO, name: mask(), image.replace("dent", "good"): PHOTO, image.replace("/a", "/b"): PHOTO}
    )
    for options in ({}, {"exclude": ["*.png"]})[: 1 + name.startswith("dent/a")]:
        (_, (mark,)), *others = marked(tmp_path, **options)
        assert np.array_equal(painted(mark), SPOT)
        assert others == [("dent", None), ("good", None)]


def test_ground_truth_is_for_the_test_split_even_when_that_is_given_alone(tmp_path):
    photos = dict.fromkeys(("train/dent/a.jpg", "test/dent/a.jpg", "test/good/a.jpg"), PHOTO)
    write(tmp_path, photos | {"ground_truth/dent/a_mask.png": mask(), "ground_truth/good/a_mask.png": mask()})
    assert [bool(marks) for _, marks in marked(tmp_path)] == [True, False, False]
    assert [bool(marks) for _, marks in marked(tmp_path / "test")] == [True, False]


@pytest.mark.parametrize(
    "content",
    [
        mask(SPOT.astype(np.uint8)),
        mask(SPOT * np.tile(np.uint8([1, 200]), (20, 20))),
        mask(SPOT.astype(np.uint16) * 3, "TIFF"),
        mask(SPOT[..., None] * np.uint8([0, 0, 128]), "BMP"),
        mask(np.where(SPOT[..., None], np.uint8([255, 160, 0]), np.uint8(255))),
        mask(np.dstack([np.zeros((20, 40, 3), np.uint8), SPOT * np.uint8(255)])),
        mask(np.where(SPOT, 255, np.arange(40) * 3).astype(np.uint8)),
    ],
    ids=["ones", "numbers", "16 bits", "on black", "on white", "alpha", "soft"],
)
def test_masks_as_people_save_them(tmp_path, content):
    write(tmp_path, {"m.csv": "image,label,mask\na.jpg,dent,m.png\n", "a.jpg": PHOTO, "m.png": content})
    assert np.array_equal(painted(marked(tmp_path / "m.csv")[0][1][0]), SPOT)


def test_a_blank_a_turned_and_a_damaged_mask(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    write(tmp_path, {"dent/a.jpg": photo(size=(40, 20), exif=exif), "dent/a_mask.png": mask()})
    assert np.array_equal(painted(marked(tmp_path)[0][1][0]), np.rot90(SPOT, -1))
    assert marked(write(tmp_path, {"dent/a_mask.png": mask(SPOT & False)})) == [("dent", None)]
    with pytest.raises(ReadError, match=r"cannot read the marks of .*a\.jpg"):
        marked(write(tmp_path, {"dent/a_mask.png": mask()[:50]}))


def coco(*annotations, images=("a.jpg", "b.jpg")):
    return json.dumps(
        {
            "images": [{"id": at, "file_name": name} for at, name in enumerate(images)],
            "categories": [{"id": 0, "name": "good"}, {"id": 1, "name": "dent"}],
            "annotations": [{"image_id": 0, "category_id": 1} | each for each in annotations],
        }
    )


def studio(*results):
    tasks = [("a.jpg", [{"result": results}]), ("b.jpg", [{"result": []}]), ("unseen.jpg", [])]
    return json.dumps([{"data": {"image": name}, "annotations": each} for name, each in tasks])


RECTANGLE = {"from_name": "r", "value": {"x": 25, "y": 25, "width": 50, "height": 25, "rectanglelabels": ["dent"]}}
DETECTION = {"label": "dent", "bounding_box": [0.25, 0.25, 0.5, 0.25]}
YOLO = {"images/a.jpg": PHOTO, "images/b.jpg": PHOTO, "labels/a.txt": "1 0.5 0.375 0.5 0.25\n", "labels/b.txt": ""}
BESIDE = {"a.jpg": PHOTO, "b.jpg": PHOTO}


@pytest.mark.parametrize(
    "files",
    [
        BESIDE | {"m.json": coco({"bbox": [10, 5, 20, 5]})},
        BESIDE | {"m.json": studio(RECTANGLE)},
        BESIDE | {"labels.json": json.dumps({"labels": {"a": [DETECTION], "b": []}})},
        YOLO | {"data.yaml": "names: [no, dent]"},
        YOLO | {"data.yaml": "\ufeffpath: ..\r\nnames:\r\n  1: dent\r\n", "labels/classes.txt": "x\ny"},
        YOLO
        | {"labels/classes.txt": "x\r\ndent\r\n\r\n", "labels/a.txt": "\ufeff1\t0,5\t0,375\t0,5\t0,25\t0,9\r\n\r\n"},
    ],
)
def test_a_box_marks_its_whole_image_and_is_a_sample_for_a_classifier(tmp_path, files):
    assert marked(write(tmp_path, files)) == [("dent", [{"label": "dent", "box": BOX}]), ("Good", None)]
    assert [(item.label, item.load().crop) for item in read_labeled(tmp_path, boxes=True)] == [("dent", BOX)]


@pytest.mark.parametrize(
    "files",
    [
        BESIDE | {"m.json": coco({"bbox": [10, 5, 20, 5], "segmentation": [[10, 5, 30, 5, 30, 10]]})},
        BESIDE | {"m.json": studio({"value": {"points": [[25, 25], [75, 25], [75, 50]], "polygonlabels": ["dent"]}})},
        YOLO | {"obj.names": "x\ndent", "labels/a.txt": "1 0.25 0.25 0.75 0.25 0.75 0.5"},
    ],
)
def test_a_polygon(tmp_path, files):
    assert marked(write(tmp_path, files))[0][1] == [
        {"label": "dent", "polygon": [(0.25, 0.25), (0.75, 0.25), (0.75, 0.5)]}
    ]


def test_label_studios_brush_and_its_choice_for_the_whole(tmp_path):
    # SPOT, from label_studio_sdk's mask2rle
    runs = list(bytes.fromhex("00000c80391bff034700c9fff93c0327ffe4f00c9fff93c0327ffe4f00c9fffc199c00"))
    brush = {"original_width": 40, "original_height": 20, "value": {"rle": runs, "brushlabels": ["dent"]}}
    choice = {"from_name": "verdict", "value": {"choices": ["scrap"]}}
    (label, (mark,)), _ = marked(write(tmp_path, BESIDE | {"m.json": studio(brush, choice)}))
    assert (label, mark["label"], np.array_equal(painted(mark), SPOT)) == ("scrap", "dent", True)


def test_class_folders_label_the_parts_and_a_file_outlines_their_defects(tmp_path):
    write(tmp_path, dict.fromkeys(("bad/a.jpg", "bad/b.jpg", "good/c.jpg"), PHOTO))
    for name, content, label in (
        ("bad/a.txt", "0 0.5 0.375 0.5 0.25", "0"),
        ("m.json", coco({"bbox": [10, 5, 20, 5]}, images=["bad/a.jpg", "bad/b.jpg"]), "dent"),
    ):
        found = marked(write(tmp_path, {name: content}))
        assert found == [("bad", [{"label": label, "box": BOX}]), ("bad", None), ("good", None)]
        (tmp_path / name).unlink()


def test_boxes_around_whole_parts_are_still_cut_out(tmp_path):
    part = {"image_id": 1, "category_id": 0, "bbox": [0, 0, 20, 20]}
    write(tmp_path, BESIDE | {"m.json": coco(part, {"bbox": [20, 0, 18, 20]})})
    assert [bool(item.box) for item in opened(tmp_path, good=["good"]).everything()] == [True, True]
    write(tmp_path, {"m.json": coco(part, {"bbox": [10, 5, 20, 5]})})
    assert marked(tmp_path) == [("dent", [{"label": "dent", "box": BOX}]), ("good", None)]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"labels/b.txt": "1 20 10 8 8"}, "line 1 of labels/b.txt is not a class number"),
        ({"labels/b.txt": "\n7 0.5 0.5 0.1 0.1"}, "line 2 of labels/b.txt has the class 7"),
        ({"data.yaml": "names: [a"}, "not valid YAML"),
    ],
)
def test_a_bad_yolo_file(tmp_path, files, words):
    with pytest.raises(ReadError, match=words):
        taught(write(tmp_path, YOLO | {"data.yaml": "names: [x, dent]"} | files))
