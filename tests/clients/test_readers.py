import pytest

from streamalign_client import Item, ReadError, find_images, read_labeled

CLEAN = "path,label\na/1.jpg,cat\nb/2.jpg,café\n"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_class_folders_as_people_have_them(tmp_path):
    touch(tmp_path, "cat/A.JPG", "cat/2024/b.jpeg", "dog/c.HEIC", "loose.png", "dog/notes.txt")
    touch(tmp_path, ".DS_Store", "cat/._A.JPG", "cat/Thumbs.db", "__MACOSX/cat/x.jpg", ".cache/y.png")
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    found = [(item.path.relative_to(tmp_path).as_posix(), item.label) for item in read_labeled(tmp_path)]
    assert found == [("cat/2024/b.jpeg", "cat"), ("cat/A.JPG", "cat"), ("dog/c.HEIC", "dog")]
    assert len(find_images(tmp_path)) == 4


def test_folders_that_are_not_classes(tmp_path):
    touch(tmp_path, "splits/train/cat/a.jpg", "splits/test/cat/b.jpg", "flat/a.jpg")
    for name, words in (("splits", "holds splits"), ("flat", "subfolder for each class"), ("absent", "does not exist")):
        with pytest.raises(ReadError, match=words):
            read_labeled(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", CLEAN),
        ("m.CSV", "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n")),
        ("m.tsv", CLEAN.replace(",", "\t").replace("/", "\\")),
        ("m.csv", "Line 3, week 12;;\n;;\n Label ;Note;File Name\ncat;a, b;a/1.jpg\n;;\n\ncafé;;b/2.jpg"),
        ("m.csv", 'sep=,\n"PATH", "Class"\n"a/1.jpg", "cat",\n"PATH", "Class"\nb/2.jpg , café\n'),
        ("m.jsonl", '{"path": "a/1.jpg", "label": "cat"}\r\n\r\n{"Label": "café", "image": "b\\\\2.jpg", "x": []}'),
    ],
)
def test_a_manifest_gives_the_clean_result(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_labeled(tmp_path / name) == [Item(tmp_path / "a/1.jpg", "cat"), Item(tmp_path / "b/2.jpg", "café")]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("m.csv", b"a.jpg,cat\n", "no header"),
        ("m.csv", b"path,label\na.jpg,cat\n\nb.jpg,\n", "line 4 has no label"),
        ("m.csv", b"path,label\na.jpg,bolt, rusty\n", "line 2 has more cells"),
        ("m.csv", b'path,label\na.jpg,"cat\nb.jpg,dog\n', "quote left open"),
        ("m.csv", b"file,class,category\na.jpg,x,y\n", "both 'class' and 'category'"),
        ("m.csv", b"path,label,sample_id\na.jpg,x,1\nb.jpg,y,\n", "line 3 has no sample_id"),
        ("m.csv", CLEAN.encode("cp1252"), "CSV UTF-8"),
        ("m.jsonl", b'{"path": "a.jpg", "label": 1.5}', "line 1: the label 1.5"),
        ("m.jsonl", b'{"path": "a.jpg", "label": 1}\n[1]', "line 2 is not one JSON object"),
    ],
)
def test_an_unclear_manifest_gets_a_message(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ReadError, match=words):
        read_labeled(tmp_path / name)
