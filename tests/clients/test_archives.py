import functools
import gzip
import http.server
import json
import tarfile
import threading
import time
import uuid
import zipfile

import aiohttp
import fsspec
import pytest

from streamalign_client import ReadError, read_labeled
from tests.support.datasets import contents, opened, pack, taught, write

FILES = "pets/cat/a.jpg pets/chèvre/b.jpg __MACOSX/pets/cat/._a.jpg"
READ = [("cat", "a.jpg", b"pets/cat/a.jpg"), ("chèvre", "b.jpg", "pets/chèvre/b.jpg".encode())]


def read(source, **options):
    return [(item.label, item.name, item.read()) for item in read_labeled(source, **options)]


@pytest.mark.parametrize("name", ["a.zip", "A.ZIP", "a.tar", "a.tar.gz", "a.tgz", "a.tar.bz2", "a.tar.xz"])
def test_an_archive_reads_like_its_folder(tmp_path, name):
    assert read(pack(tmp_path / name, FILES)) == READ


def test_a_zip_from_windows_or_without_the_utf8_flag(tmp_path):
    content = pack(tmp_path / "a.zip", {"pets\\cat\\a.jpg": "1", "pets\\chXXvre\\b.jpg": "2"}).read_bytes()
    (tmp_path / "a.zip").write_bytes(content.replace(b"XX", "è".encode()))
    assert taught(tmp_path / "a.zip") == {"cat": 1, "chèvre": 1}
    (tmp_path / "a.zip").write_bytes(content.replace(b"XX", b"\x8a\x8a"))
    with pytest.raises(ReadError, match="is not UTF-8"):
        taught(tmp_path / "a.zip")


def test_archives_hold_manifests_and_splits(tmp_path):
    table = "file_name,label\nimg/a.jpg,cat\n../../secret.jpg,dog\n"
    first, second = read_labeled(
        pack(write(tmp_path, "secret.jpg") / "a.zip", {"x/metadata.csv": table, "x/img/a.jpg": "1"})
    )
    assert (first.label, first.read(), first.location) == ("cat", b"1", f"{tmp_path}/a.zip/x/img/a.jpg")
    with pytest.raises(ReadError, match="not in the archive"):
        second.read()
    pack(tmp_path / "set/train.zip", "train/cat/a.jpg")
    pack(tmp_path / "set/test.tar.gz", "./dog/b.jpg")
    assert (taught(tmp_path / "set"), opened(tmp_path / "set").held_out().classes) == ({"cat": 1}, {"dog": 1})


@pytest.mark.parametrize("kind", ["zip", "tar", "tgz"])
@pytest.mark.parametrize("name", ["../x.jpg", "cat/../../x.jpg", "..\\x.jpg", "/tmp/x.jpg", "C:\\x.jpg"])
def test_a_name_that_leads_out_refuses_the_archive(tmp_path, kind, name):
    archive = pack(tmp_path / f"in/a.{kind}", {"cat/a.jpg": "1", name: "2"})
    with pytest.raises(ReadError, match="leads out of it"):
        taught(archive)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [archive]


def test_links_are_followed_only_within_the_archive(tmp_path):
    with tarfile.open(pack(write(tmp_path, "secret.jpg") / "a.tar", "cat/a.jpg"), "a") as archive:
        for name, kind, target in (
            ("dog/hard.jpg", tarfile.LNKTYPE, "cat/a.jpg"),
            ("dog/soft.jpg", tarfile.SYMTYPE, "../cat/a.jpg"),
            ("dog/out.jpg", tarfile.SYMTYPE, str(tmp_path / "secret.jpg")),
        ):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            archive.addfile(link)
    assert [each[1:] for each in read(tmp_path / "a.tar")] == [
        (name, b"cat/a.jpg") for name in ("a.jpg", "hard.jpg", "soft.jpg")
    ]


def test_a_bomb_is_refused_by_its_headers_alone(tmp_path):
    """Neither file holds what it declares, so unpacking would end in another error."""
    member = tarfile.TarInfo("cat/a.jpg")
    member.size = 10**11
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(member.tobuf()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for number in range(3):
            archive.writestr(f"cat/{number}.jpg", b"")
            archive.filelist[-1].file_size = 10**8
    for name in ("a.tar.gz", "a.zip"):
        with pytest.raises(ReadError, match=r"more than its limit of 0.25 GB.*--max-unpacked-gb"):
            taught(tmp_path / name)
    assert taught(tmp_path / "a.zip", max_unpacked_gb=1) == {"cat": 3}


def test_a_bomb_in_a_header_meets_the_limit_too(tmp_path):
    member = tarfile.TarInfo("cat/a.jpg")
    member.pax_headers = {"comment": "x" * 2_000_000}
    (tmp_path / "a.tgz").write_bytes(gzip.compress(member.tobuf()))
    with pytest.raises(ReadError, match="more than its limit"):
        taught(tmp_path / "a.tgz", max_unpacked_gb=0.001)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz"])
def test_a_download_that_was_cut_off(tmp_path, name):
    whole = pack(tmp_path / name, {f"cat/{n}.jpg": uuid.UUID(int=7**n).hex * 500 for n in range(40)}).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ReadError, match=f"cannot unpack .*{name}"):
        taught(tmp_path / name)


@pytest.mark.parametrize("name", ["a.7z", "a.xlsx", "a.jpg"])
def test_files_of_other_kinds(tmp_path, name):
    with pytest.raises(ReadError, match="not a folder, a zip or tar file, or a manifest"):
        taught(write(tmp_path, name) / name)


def test_webdataset_shards(tmp_path):
    pack(tmp_path / "pets-train-000.tar", {"0.jpg": "a", "0.cls": "3\n", "0.txt": "cat", "1.jpg": "b"})
    pack(tmp_path / "pets-train-001.tar", {"x/0.rgb.png": "c", "x/0.json": json.dumps({"label": 7, "kind": "dog"})})
    pack(tmp_path / "pets-test-000.tar", {"0.jpg": "d", "0.cls": "3"})
    expected = [("3", "0.jpg", b"a"), ("7", "0.rgb.png", b"c")]
    for source in (tmp_path, tmp_path / "pets-train-{000..001}.tar", tmp_path / "pets-*.tar"):
        assert read(source, split="train") == expected
    found = opened(tmp_path)
    assert (found.layout, found.splits, "1 images with no label" in found.notes[0]) == (
        "WebDataset",
        {"train": 2, "test": 1},
        True,
    )
    assert read(tmp_path / "pets-test-000.tar") == [("3", "0.jpg", b"d")]
    assert taught(tmp_path / "pets-train-000.tar", label_column="txt") == {"cat": 1}
    assert taught(tmp_path, label_column="kind") == {"dog": 1}
    with pytest.raises(ReadError, match=r"pets-train-002.tar: No such file"):
        taught(tmp_path / "pets-train-{000..002}.tar")


def test_shards_are_not_taken_for_classes_and_a_sample_has_one_image(tmp_path):
    for number in range(2):
        pack(tmp_path / f"bare/shard-00{number}.tar", "0.jpg 0.txt")
    with pytest.raises(ReadError, match="--label-column"):
        taught(tmp_path / "bare")
    pack(tmp_path / "two.tar", {"0.left.jpg": "a", "0.right.jpg": "b", "0.cls": "1"})
    with pytest.raises(ReadError, match=r"--include '\*.left.jpg'"):
        taught(tmp_path / "two.tar")
    assert read(tmp_path / "two.tar", include=["*.right.jpg"]) == [("1", "0.right.jpg", b"b")]


def test_an_object_store(tmp_path):
    store, bucket = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}"
    table = f"path,label\n../pets/cat/a.jpg,cat\n{bucket}/pets/chèvre/b.jpg,chèvre\n"
    shard = pack(tmp_path / "s.tar", {"0.jpg": "a", "0.cls": "3"}).read_bytes()
    more = {"lists/m.csv": table, "packed/a.zip": pack(tmp_path / "a.zip", FILES).read_bytes(), "shards/s-0.tar": shard}
    store.pipe({f"{bucket}/{name}": content for name, content in (contents(FILES) | contents(more)).items()})
    try:
        for source in ("pets", "pets/", "lists/m.csv", "packed/a.zip"):
            assert read(f"{bucket}/{source}") == READ
        for source in ("shards", "shards/s-{0..0}.tar", "shards/*.tar"):
            assert read(f"{bucket}/{source}") == [("3", "0.jpg", b"a")]
        with pytest.raises(ReadError, match="does not exist"):
            taught(f"{bucket}/absent.zip")
    finally:
        store.rm(bucket, recursive=True)
    assert read((tmp_path / "a.zip").as_uri()) == READ


def test_a_web_server_and_signed_urls(tmp_path):
    pack(write(tmp_path, FILES) / "a.tgz", FILES)
    write(tmp_path, {"m.csv": "path,label\npets/cat/a.jpg,cat\npets/chèvre/b.jpg,chèvre\n"})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert read(f"{url}/a.tgz?signature=a/b") == read(f"{url}/m.csv") == READ
            with pytest.raises(ReadError, match=r"absent\.zip") as refusal:
                taught(f"{url}/absent.zip?signature=secret")
            assert "secret" not in str(refusal.value)
            with pytest.raises(ReadError, match="cannot be listed"):
                taught(f"{url}/pets")
        finally:
            server.shutdown()


def test_a_download_may_take_longer_than_aiohttps_limit_and_its_password_stays_hidden(tmp_path, monkeypatch):
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.1))
    monkeypatch.setattr(fsspec.get_filesystem_class("http"), "cachable", False)

    class Slow(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, target):
            time.sleep(0.4)
            super().copyfile(source, target)

    pack(tmp_path / "a.zip", FILES)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Slow, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://me:SECRET@127.0.0.1:{server.server_port}"
        try:
            assert read(f"{url}/a.zip") == READ
            assert "SECRET" not in read_labeled(f"{url}/a.zip")[0].location
            with pytest.raises(ReadError, match=r"absent\.zip") as refusal:
                taught(f"{url}/absent.zip")
            assert "SECRET" not in str(refusal.value)
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "url", ["file:///nowhere/a.jpg", "zip://a.jpg::nowhere.zip", "memory://a.jpg::file:///nowhere"]
)
def test_a_manifest_cannot_name_other_protocols(tmp_path, url):
    with pytest.raises(ReadError, match=r"is not a path or a URL of|may not hold '::'"):
        read(write(tmp_path, {"m.csv": f"path,label\n{url},cat\n"}) / "m.csv")


def test_an_unknown_protocol_is_named():
    with pytest.raises(ReadError, match="Protocol not known"):
        taught("nosuchstore://bucket/photos")


def test_damage_that_tarfile_passes_over(tmp_path):
    whole = pack(tmp_path / "a.tar", "cat/a.jpg cat/b.jpg").read_bytes()
    second = whole.index(b"cat/b.jpg")
    wrong_sum = gzip.compress(whole)[:-8] + bytes(8)
    for content in (whole[:second], whole[:second] + b"?" + whole[second + 1 :], wrong_sum):
        (tmp_path / "a.tar").write_bytes(content)
        with pytest.raises(ReadError, match="cannot unpack"):
            taught(tmp_path / "a.tar")
