"""Label files as other programs write them, and what happens when one lies beside folders."""

import io
import json
import sys

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from streamalign.images import picture
from streamalign_client import ReadError, read_labeled
from tests.support.datasets import opened, photo, pixels_of, taught, write

SITES = "north/a.jpg north/b.jpg south/c.jpg south/d.jpg"
SEEN = dict(zip(SITES.split(), ["empty", "fox"] * 2, strict=True))
SURVEY = {
    "images": [{"id": name, "file_name": name} for name in SEEN],
    "categories": [{"id": 0, "name": "empty"}, {"id": 1, "name": "fox"}],
    "annotations": [{"image_id": name, "category_id": int(label == "fox")} for name, label in SEEN.items()],
}


def table(header, row):
    return "\n".join(
        [header, *(row.format(name, label, int(label == "fox"), int(label != "fox")) for name, label in SEEN.items())]
    )


def parquet(label="label"):
    pyarrow.parquet.write_table(pyarrow.table({"file_name": [*SEEN], label: [*SEEN.values()]}), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("survey.json", json.dumps(SURVEY)),
        ("survey.csv", table("file,label", "{0},{1}")),
        ("labels.txt", table("", "{0} {1}")),
        ("metadata.parquet", parquet()),
        ("_classes.csv", table("filename, fox, empty, Unlabeled", "{0}, {2}, {3}, 0")),
        ("truth.csv", table("Week 12;;;\nimage;width;fox;empty", "{0};640;{2},0;{3},0")),
        ("labels.json", json.dumps({"labels": {name[:-4]: {"label": label} for name, label in SEEN.items()}})),
        (
            "labels.json",
            json.dumps({"classes": ["empty", "fox"], "labels": {n[:-4]: int(v == "fox") for n, v in SEEN.items()}}),
        ),
        (
            "labels.json",
            json.dumps({"classes": ["empty", "fox"], "labels": {n[:-4]: f"{v == 'fox':d}" for n, v in SEEN.items()}}),
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_sites_are_no_classes_beside_a_label_file(tmp_path, name, content):
    write(write(tmp_path, SITES), {name: content})
    for source in (tmp_path, tmp_path / name):
        assert {item.read().decode(): item.label for item in read_labeled(source)} == SEEN


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("survey.json", json.dumps(SURVEY)[:-40], "not valid JSON"),
        ("survey.json", json.dumps(SURVEY | {"categories": []}), "category 0"),
        ("survey.json", json.dumps(SEEN), "has no path"),
        ("survey.csv", table("file,label", "{0},{1}").encode("utf-16"), "CSV UTF-8"),
        ("survey.csv", table("Bild;Art", "{0};{1}"), "--label-column"),
        (
            "survey.csv",
            table("file,label", "{0},{2}").replace("b.jpg,1", "b.jpg,0").replace("c.jpg,0", "c.jpg,1"),
            "calls",
        ),
        ("metadata.parquet", parquet("species"), "--label-column one of 'file_name', 'species'"),
        ("metadata.parquet", parquet()[:-9], "not a whole Parquet file"),
        ("Labels.xlsx", "PK", "CSV UTF-8"),
        ("annotations.xml", "<annotations/>", "not read"),
        ("north/a.json", '{"label": "fox"}', "calls north/a.jpg 'fox'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_label_file_that_cannot_be_used_stops_the_reading(tmp_path, name, content, words):
    write(write(tmp_path, SITES), {name: content})
    with pytest.raises(ReadError, match=words):
        taught(tmp_path)
    assert taught(tmp_path, label_level=1) == {"north": 2, "south": 2}


def test_a_file_that_holds_no_labels_is_named_and_other_files_change_nothing(tmp_path):
    files = {"sizes.csv": table("file,width,height", "{0},640,480"), "settings.json": "{", "notes.yaml": "names: ["}
    found = opened(write(write(tmp_path, SITES), files))
    assert (found.to_teach().classes, "no labels came from" in found.notes[0]) == ({"north": 2, "south": 2}, True)


def test_an_empty_label_file_is_named_and_no_other_split_stands_in_for_it(tmp_path):
    assert (
        "survey.json, which lists no image" in opened(write(write(tmp_path / "a", SITES), {"survey.json": ""})).notes[0]
    )
    files = {"train/_classes.csv": "", "valid/_classes.csv": "filename,fox,empty\nb.jpg,1,0"}
    with pytest.raises(ReadError, match="the training split has no labels"):
        taught(write(write(tmp_path / "b", "train/a.jpg valid/b.jpg"), files))


def test_yolo_with_capital_extensions_and_no_names(tmp_path):
    found = opened(write(tmp_path, {"images/a.JPG": photo(), "labels/a.TXT": "3 0.5 0.5 0.2 0.2"}))
    assert (found.to_teach().classes, "class numbers" in str(found.notes)) == ({"3": 1}, True)


def test_parquet_names_the_package_that_it_needs(tmp_path, monkeypatch):
    write(write(tmp_path, SITES), {"metadata.parquet": parquet()})
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ReadError, match="pip install pyarrow"):
        taught(tmp_path)


def test_rows_with_no_label_or_several_are_counted(tmp_path):
    write(tmp_path, {"m.csv": "file,dent,sound\na.jpg,1,0\nb.jpg,0,1\nc.jpg,1,1\nd.jpg,0,0"})
    found = opened(tmp_path / "m.csv")
    assert (found.to_teach().classes, len(found.notes)) == ({"dent": 1, "sound": 1}, 2)


def task(image, *values):
    results = [{"from_name": f"control{at}", "value": value} for at, value in enumerate(values)]
    return {"data": {"image": image}, "annotations": [{"result": results}]}


@pytest.mark.parametrize(
    ("files", "found"),
    [
        (
            "lot1/1.jpg lot1/2.jpg",
            {"local-files/?d=mnt/lot2/1.jpg": None, "local-files/?d=mnt/lot1/2.jpg": "lot1/2.jpg"},
        ),
        ("a/cam/1.jpg", {"local-files/?d=a/cam/1.jpg": "a/cam/1.jpg", "local-files/?d=b/cam/1.jpg": None}),
        ("1.jpg", {"local-files/?d=lot1/1.jpg": None, "local-files/?d=lot2/1.jpg": None}),
        ("images/1.jpg 2.jpg", {"local-files/?d=lot1/1.jpg": "images/1.jpg", "local-files/?d=lot2/2.jpg": "2.jpg"}),
        ("my_(1).jpg", {"upload/1/0a1b2c3d-my_1.jpg": "my_(1).jpg"}),
        ("1.jpg", {"upload/1/0a1b2c3d-1.jpg": None, "upload/1/ffffffff-1.jpg": None}),
        ("x/0a1b2c3d-1.jpg", {"upload/1/0a1b2c3d-1.jpg": "x/0a1b2c3d-1.jpg", "upload/1/ffffffff-1.jpg": None}),
        ("x.jpg", {"../storage-data/uploaded/?filepath=upload/1/0a1b2c3d-x.jpg": "x.jpg"}),
    ],
)
def test_a_namesake_never_stands_in_for_a_label_studio_file(tmp_path, files, found):
    tasks = [task(f"/data/{each}".replace("/data/..", ""), {"choices": ["dent"]}) for each in found]
    items = read_labeled(write(write(tmp_path, files), {"export.json": json.dumps(tasks)}) / "export.json")
    assert [item.read().decode() if item.path.exists() else None for item in items] == [*found.values()]


def test_the_annotators_choice_beats_an_imported_column(tmp_path):
    answers = [{"kind": "scratch", "annotator": 1, "annotation_id": 1}, {"annotator": None, "annotation_id": None}]
    rows = [{"image": f"{at}.jpg", "category": "line1", "id": at} | each for at, each in enumerate(answers)]
    header, done = "annotation_id,annotator,id,image,kind,label\n", "1,1,1,a.jpg,scratch,good\n"
    files = {
        "min.json": json.dumps(rows),
        "done.json": json.dumps(rows[:1]),
        "all.csv": f"{header}{done},,2,b.jpg,,good",
    }
    assert [taught(write(tmp_path, files) / name) for name in files] == [{"scratch": 1}] * 3
    with pytest.raises(ReadError, match="'kind', 'label'; choose with --label-column"):
        taught(write(tmp_path, {"done.csv": header + done}) / "done.csv")
    assert taught(tmp_path / "done.csv", label_column="Kind") == {"scratch": 1}


def test_a_taxonomy_keeps_its_parents_and_a_rectangle_finds_its_label(tmp_path):
    box = {"x": 10, "y": 10, "width": 50, "height": 50}
    tasks = [task(f"{kind}.jpg", {"taxonomy": [[kind, "Minor"]]}) for kind in ("Dent", "Scratch")]
    write(
        tmp_path, {"a.json": json.dumps(tasks), "b.json": json.dumps([task("a.jpg", box, box | {"labels": ["dent"]})])}
    )
    assert taught(tmp_path / "a.json") == {"Dent > Minor": 1, "Scratch > Minor": 1}
    assert taught(tmp_path / "b.json") == {"dent": 1}
    with pytest.raises(ReadError, match="boxes=True"):
        read_labeled(tmp_path / "b.json")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("tool", ["Label Studio", "one that shows the stored pixels"])
def test_a_coco_box_on_a_turned_photo(tmp_path, orientation, tool):
    (exif := Image.Exif())[0x0112] = orientation
    content = photo(form="PNG", size=(80, 60), exif=exif)
    document = SURVEY | {
        "images": [{"id": 0, "file_name": "a.png", "width": 80, "height": 60}],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [4, 8, 20, 30]}],
        "info": {"contributor": tool},
    }
    image = read_labeled(write(tmp_path, {"m.json": json.dumps(document), "a.png": content}), boxes=True)[0].load()
    drawn_on = np.asarray(picture(content)) if tool == "Label Studio" or orientation < 5 else pixels_of(content)
    cut = np.asarray(picture(content, crop=image.crop))
    assert sorted(cut.reshape(-1, 3).tolist()) == sorted(drawn_on[8:38, 4:24].reshape(-1, 3).tolist())
