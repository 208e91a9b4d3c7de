import csv
import io
import json

import numpy as np
import pytest
from PIL import Image

from streamalign.images import picture
from streamalign_client import Item, ReadError, read_labeled
from tests.support.datasets import opened, pack, photo, pixels_of, taught, write

PETS = {"cat": 1, "dog": 1}
SCENE = photo(form="PNG", size=(200, 100))


def cut(item):
    """What the decoder makes of it."""
    image = item.load()
    return np.asarray(picture(image.content, crop=image.crop))


def labeled(source, **options):
    return [(item.read().decode(), item.label) for item in read_labeled(source, **options)]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("m.csv", "a/1.jpg,cat\nb/2.jpg,café\n", {}),
        ("m.csv", "\ufeff\r\ncat;a\\1.jpg;\r\ncafé;b\\2.jpg;\r\n", {}),
        ("m.csv", "sep=;\nLine 3, week 12\n;\na/1.jpg;cat\nb/2.jpg;café\n", {}),
        ("m.txt", "a/1.jpg cat\nb/2.jpg café\n", {}),
        ("m.csv", "7,a/1.jpg,cat\n8,b/2.jpg,café\n", {"label_column": "3"}),
        ("m.csv", "Bild;Art;label\na/1.jpg;cat;x\nb/2.jpg;café;y\n", {"path_column": "bild", "label_column": "Art"}),
        ("m.csv", "image_name,target\na/1.jpg,cat\nb/2.jpg,café\n", {}),
        ("m.json", '[{"path": "a/1.jpg", "label": "cat"}, {"file": "b/2.jpg", "class": "café"}]', {}),
        (
            "m.json",
            '\ufeff[\n {\n"p": "a/1.jpg", "label": "cat"},\n{"p": "b/2.jpg", "label": "café"}\n]',
            {"path_column": "p"},
        ),
        ("m.json", '{"path": "a/1.jpg", "label": "cat"}\n{"path": "b/2.jpg", "label": "café"}', {}),
    ],
)
def test_other_shapes_give_the_clean_result(tmp_path, name, text, options):
    write(write(tmp_path, "a/1.jpg b/2.jpg"), {name: text})
    assert read_labeled(tmp_path / name, **options) == [
        Item(tmp_path / "a/1.jpg", "cat"),
        Item(tmp_path / "b/2.jpg", "café"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "options", "words"),
    [
        ("m.csv", "7,a.jpg,cat\n", {}, "no header and 3 columns"),
        ("m.csv", "gone.jpg,\na.jpg,cat\n", {}, "line 1 has no label|no header"),
        ("m.csv", "bild,art\na.jpg,cat\n", {}, "'art', 'bild'.*--path-column"),
        ("m.csv", "path,label\na.jpg,cat\n", {"label_column": "kind"}, "`kind`"),
        ("m.csv", "path,label\na.jpg,cat\n", {"id_column": "key"}, "no sample_id; pass --id-column"),
        ("m.json", '[{"path": "a.jpg", "label": "cat"}, 4]', {}, "item 2 is not a JSON object"),
        ("m.json", '[{"path": "a.jpg", "kind": "cat"}]', {}, "--label-column one of 'kind'"),
        ("m.json", '[{"path": "a.jpg",\n"label": "ca', {}, "line 2 is not valid JSON"),
        ("m.json", '[{"path": "a.jpg", "label": "\\ud800"}]', {}, "not UTF-8"),
        ("m.json", "[" * 100_000, {}, "m.json"),
        ("m.json", "[]", {}, "no labeled images"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_unclear_manifest_gets_a_message(tmp_path, name, text, options, words):
    with pytest.raises(ReadError, match=words):
        taught(write(tmp_path, {name: text, "a.jpg": ""}) / name, **options)


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.csv": "file_name,label\na.jpg,cat\nb.jpg,dog\n", "a.jpg": "", "b.jpg": "", "c.jpg": ""},
        {"metadata.csv": "file_name,label\nx/a.jpg,cat\ny/b.jpg,dog\n", "x/a.jpg": "", "y/b.jpg": ""},
        {"metadata.csv": "file_name,caption\ncat/a.jpg,A cat\n", "cat/a.jpg": "", "dog/b.jpg": ""},
        {
            "labels.csv": "image,label\na.jpg,cat\nb.jpg,dog\n",
            "images/a.jpg": "",
            "images/b.jpg": "",
            "info.json": "{}",
        },
        {"list.csv": "path,label\ncat/a.jpg,cat\n", "cat/a.jpg": "", "dog/b.jpg": "", "dog/b.jpg.json": "{"},
        {
            "train/metadata.jsonl": '{"file_name": "a.jpg", "label": "cat"}\n{"file_name": "b.jpg", "label": "dog"}',
            "test/metadata.csv": "file_name,label\na.jpg,fox\n",
        }
        | dict.fromkeys(("train/a.jpg", "train/b.jpg", "test/a.jpg"), ""),
        {"metadata.csv": "file_name,label\ntrain/a.jpg,cat\ntrain/b.jpg,dog\ntest/a.jpg,fox\n"}
        | dict.fromkeys(("train/a.jpg", "train/b.jpg", "test/a.jpg"), ""),
        {"train.csv": "file,label\na.jpg,cat\nb.jpg,dog\n", "test.csv": "file,label\na.jpg,fox\n"}
        | dict.fromkeys(("train/a.jpg", "train/b.jpg", "test/a.jpg"), ""),
    ],
)
def test_a_manifest_beside_the_images_is_found(tmp_path, files):
    items = list(opened(write(tmp_path, files)).to_teach())
    assert [(item.name, item.label, item.path.exists()) for item in items] == [
        ("a.jpg", "cat", True),
        ("b.jpg", "dog", True),
    ]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"labels.csv": "path,label\nx/a.jpg,cat\n", "x/a.jpg": "", "y/b.jpg": ""}, "'cat', but its folder is 'x'"),
        ({"v1.csv": "a.jpg,cat\n", "v2.csv": "a.jpg,dog\n", "a.jpg": ""}, "'v1.csv', 'v2.csv'; give one"),
        ({"metadata.csv": "file_name,kind\na.jpg,cat\n", "a.jpg": ""}, "metadata.csv.*--label-column"),
        ({"metadata.csv": "file_name,kind\nlot1/a.jpg,cat\n", "lot1/a.jpg": "", "lot2/b.jpg": ""}, "--label-column"),
        ({"metadata.csv": "file_name,kind\nx/a.jpg,cat\n".encode("utf-16"), "x/a.jpg": "", "y/b.jpg": ""}, "CSV UTF-8"),
        (
            {"metadata.csv": "file_name,label\nx/a.jpg,\ny/b.jpg,dog", "x/a.jpg": "", "y/b.jpg": ""},
            "line 2 has no label",
        ),
    ],
)
def test_a_doubt_about_a_manifest_beside_the_images(tmp_path, files, words):
    with pytest.raises(ReadError, match=words):
        taught(write(tmp_path, files))


def test_a_split_column(tmp_path):
    write(tmp_path, {"m.csv": "path,label,Split\na.jpg,cat,Train\nb.jpg,dog,test\nc.jpg,,test\nd.jpg,fox,val\n"})
    assert (taught(tmp_path / "m.csv"), opened(tmp_path / "m.csv").held_out().classes) == ({"cat": 1}, {"dog": 1})
    assert len(read_labeled(tmp_path / "m.csv")) == 3
    write(tmp_path, {"m.csv": "path,label\n/test/train/a.jpg,cat\n/test/train/valid/b.jpg,dog\n/test/test/c.jpg,fox"})
    assert taught(tmp_path / "m.csv") == PETS
    for rows in (
        "a.jpg,cat,0\nb.jpg,dog,1",
        "test/a.jpg,cat,test\ntest/b.jpg,dog,test",
        "valid/a.jpg,cat\nx/b.jpg,dog",
    ):
        assert taught(write(tmp_path, {"m.csv": f"path,label,split\n{rows}"}) / "m.csv") == PETS


def test_the_last_row_of_a_sample_id_stands(tmp_path):
    write(tmp_path, {"m.csv": "path,label,key\na.jpg,fox,1\nb.jpg,dog,2\na.jpg,cat,1\n"})
    part = opened(tmp_path / "m.csv", id_column="key").to_teach()
    assert ([(item.sample_id, item.label) for item in part], part.classes) == ([("2", "dog"), ("1", "cat")], PETS)


def coco(*boxes, name="scene.png", size=(200, 100)):
    return json.dumps(
        {
            "images": [
                {"id": 9, "file_name": name, "width": size[0], "height": size[1]},
                {"id": 3, "file_name": "no.png"},
            ],
            "categories": [{"id": 2, "name": "cat"}, {"id": 1, "name": "dog", "supercategory": "animal"}],
            "annotations": [{"id": at, "image_id": 9, "category_id": 2} | box for at, box in enumerate(boxes)],
        }
    )


def test_each_coco_box_is_cropped(tmp_path):
    boxes = [{"bbox": [10, 20, 30, 40]}, {"bbox": [180.2, -5, 50, 14.9], "category_id": 1}]
    passed = [{"bbox": [0, 0, 9, 9], "iscrowd": 1}, {"bbox": [5, 5, 0, 9]}]
    write(tmp_path, {"annotations/instances_train2017.json": coco(*boxes, *passed), "train2017/scene.png": SCENE})
    write(tmp_path, {"annotations/instances_val2017.json": coco(boxes[0]), "val2017/scene.png": photo()})
    packed = pack(tmp_path.with_suffix(".zip"), {"scene.png": SCENE})
    manifest = tmp_path / "annotations/instances_train2017.json"
    for found in (opened(tmp_path), opened(manifest), opened(manifest, images=str(packed))):
        cat, dog = found.to_teach()
        assert (cat.label, cat.name, dog.label, found.layout) == ("cat", "scene.png#10,20,30,40", "dog", "COCO")
        assert np.array_equal(cut(cat), pixels_of(SCENE)[20:60, 10:40])
        assert np.array_equal(cut(dog), pixels_of(SCENE)[:10, 180:])
        assert all(words in " ".join(found.notes) for words in ("crowds", "empty boxes", "no box"))


def test_a_box_follows_the_frame_that_it_was_drawn_in(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    write(tmp_path, {"scene.png": photo(form="PNG", size=(200, 100), exif=exif)})
    upright = np.rot90(pixels_of(SCENE), -1)
    for size, bbox in (((100, 200), [40, 10, 40, 30]), ((50, 100), [20, 5, 20, 15]), ((200, 100), [10, 20, 30, 40])):
        (item,) = read_labeled(write(tmp_path, {"m.json": coco({"bbox": bbox}, size=size)}) / "m.json", boxes=True)
        assert np.array_equal(cut(item), upright[10:40, 40:80])


@pytest.mark.parametrize(
    ("box", "words"),
    [
        ({"bbox": [1, 2, 3]}, r"COCO, at annotations.0.bbox"),
        ({"bbox": [1, 2, 3, float("nan")]}, "finite"),
        ({"bbox": [1, 2, 3, 4], "category_id": 5}, "category 5"),
        ({"bbox": [1, 2, 3, 4], "image_id": 5}, "image 5"),
        ({"bbox": [500, 2, 3, 4]}, "holds no pixel"),
    ],
)
def test_a_bad_coco_box(tmp_path, box, words):
    with pytest.raises(ReadError, match=words):
        read_labeled(write(tmp_path, {"m.json": coco(box), "scene.png": SCENE}) / "m.json", boxes=True)[0].load()


def choice(*labels, control="animal", **more):
    return {"result": [{"from_name": control, "type": "choices", "value": {"choices": labels}}]} | more


TASKS = {
    "/data/upload/3/0a1b2c3d-one.jpg": [choice("cat"), choice("cat"), choice("dog", was_cancelled=True)],
    "/data/local-files/?d=set/north%20side/two.jpg": [choice("dog")],
    "/data/upload/3/0a1b2c3d-unlabeled.jpg": [],
    "/data/upload/3/0a1b2c3d-disputed.jpg": [choice("cat"), choice("dog")],
    "/data/upload/3/0a1b2c3d-both.jpg": [choice("cat", "dog")],
}


def export(form):
    """TASKS as Label Studio writes them."""
    if form == "json":
        guess = [choice("fox")]
        return json.dumps(
            [{"data": {"pic": url}, "annotations": each, "predictions": guess} for url, each in TASKS.items()]
        )
    rows = []
    for number, (url, annotations) in enumerate(TASKS.items()):
        values = [each["result"][0]["value"] for each in annotations if not each.get("was_cancelled")]
        for value in values or [None]:
            said = {"animal": value["choices"][0] if len(value["choices"]) == 1 else value} if value else {}
            rows.append({"pic": url, "id": number, "annotator": 1, "annotation_id": len(rows), "lead_time": 2.5} | said)
    if form == "min.json":
        return json.dumps(rows, indent=2)
    writer = csv.DictWriter(text := io.StringIO(), sorted(rows[0]), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(
        {name: json.dumps(each) if isinstance(each, dict) else each for name, each in row.items()} for row in rows
    )
    return text.getvalue()


@pytest.mark.parametrize("form", ["json", "min.json", "csv"])
def test_label_studio_exports(tmp_path, form):
    write(tmp_path / "media", {"one.jpg": "1", "north side/two.jpg": "2", "south side/two.jpg": "wrong"})
    manifest = write(tmp_path, {f"out/export.{form}": export(form)}) / f"out/export.{form}"
    assert labeled(manifest, images=tmp_path / "media") == [("1", "cat"), ("2", "dog")]
    notes = " ".join(opened(manifest).notes)
    assert all(words in notes for words in ("no choice", "disagree", "several labels"))
    manifest.rename(tmp_path / "media" / manifest.name)
    assert labeled(tmp_path / "media" / manifest.name) == [("1", "cat"), ("2", "dog")]


def test_label_studio_with_two_controls_or_two_fitting_files(tmp_path):
    result = choice("cat")["result"] + choice("blurry", control="quality")["result"]
    annotations = [{"result": result, "ground_truth": True}, choice("dog")]
    task = {"data": {"image": "/data/upload/1/0a1b2c3d-a.jpg"}, "annotations": annotations}
    write(tmp_path, {"m.json": json.dumps([task]), "x/a.jpg": ""})
    with pytest.raises(ReadError, match="'animal', 'quality'; choose with --label-column"):
        taught(tmp_path / "m.json")
    assert taught(tmp_path / "m.json", label_column="animal") == {"cat": 1}
    with pytest.raises(ReadError, match=r"could be 'x/a.jpg', 'y/a.jpg'"):
        taught(write(tmp_path, "y/a.jpg") / "m.json", label_column="animal")


def test_label_studio_rectangles_are_cropped(tmp_path):
    size = {"original_width": 200, "original_height": 100}
    level = {"x": 5, "y": 20, "width": 15, "height": 40, "rotation": 0, "rectanglelabels": ["cat"]}
    turned = {"x": 20, "y": 20, "width": 20, "height": 30, "rotation": 90, "rectanglelabels": ["dog"]}
    result = [{"from_name": "label", "value": value} | size for value in (level, turned)]
    flat = {"image": "scene.png", "label": [level | size, turned | size], "annotator": 1, "annotation_id": 1}
    for record in ({"data": {"image": "scene.png"}, "annotations": [{"result": result}]}, flat):
        items = read_labeled(
            write(tmp_path, {"m.json": json.dumps([record]), "scene.png": SCENE}) / "m.json", boxes=True
        )
        assert [item.label for item in items] == ["cat", "dog"]
        assert all(np.array_equal(cut(item), pixels_of(SCENE)[20:60, 10:40]) for item in items)
