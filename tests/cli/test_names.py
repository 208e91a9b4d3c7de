"""Classes from names, with SigLIP's real weights."""

import io

import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from streamalign_cli.naming import read_names
from streamalign_client import ReadError
from tests.support.processes import command

NAMES = [("Crème", "white, thick"), ("Leek", None)]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", 'label,description\nCrème,"white, thick"\nLeek\n'.encode(), NAMES),
        (
            "a.csv",
            "sep=;\r\nid;Name;Description\r\n1;Crème;white, thick\r\n;;\r\n2;Leek;\r\n".encode("utf-8-sig"),
            NAMES,
        ),
        ("a.txt", "label\tdescription\r\nCrème\twhite, thick\r\nLeek\t\r\n".encode("utf-16"), NAMES),
        ("a.txt", b"Milk, 3%\n\n Leek \n", [("Milk, 3%", None), ("Leek", None)]),
        ("a.csv", b"Leek,green\n", "no column `label`"),
        ("a.csv", b"label,description\nMilk,white, thin\n", "line 2 has more cells"),
        ("a.csv", b'label,description\nMilk,"white\nLeek,green\n', "unexpected end"),
        ("a.txt", "Crème".encode("cp1252"), "not UTF-8"),
        ("a.txt", b"\n", "no names"),
    ],
)
def test_files_of_names(tmp_path, name, content, expected):
    (path := tmp_path / name).write_bytes(content)
    if isinstance(expected, list):
        assert read_names(path) == expected
    else:
        with pytest.raises(ReadError, match=expected):
            read_names(path)


def test_names_alone_classify_photos(make_server):
    server = make_server(bundle="siglip").start()
    added = command("classes", "add", "Building > Pagoda", "Flower", "Truck", "--url", server.url)
    assert "3 are new classes" in added.stdout, added.stderr
    files = [io.BytesIO(), io.BytesIO()]
    for file, name in zip(files, ("china.jpg", "flower.jpg"), strict=True):
        Image.fromarray(load_sample_image(name)).save(file, "JPEG")
    answers = server.client.predict([file.getvalue() for file in files], keep=True).predictions
    assert [(each.label, each.sure_label) for each in answers] == [("Building > Pagoda", None), ("Flower", None)]
    assert sorted(group.images[0].label for group in server.client.review()) == ["Building > Pagoda", "Flower"]
    server.client.feedback([answers[1].id], ["Flower"], wait=True)
    assert [(each.label, each.samples, each.needs_photos) for each in server.client.classes()] == [
        ("Flower", 1, True),
        ("Building > Pagoda", 0, True),
        ("Truck", 0, True),
    ]
    assert server.client.predict([files[0].getvalue()]).predictions[0].label == "Building > Pagoda"
