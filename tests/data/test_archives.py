"""Zip and tar files of identity folders, and WebDataset."""

import gzip
import io
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.data import archives
from curation.errors import CurationError


def pack(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members:
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        return path
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    path.write_bytes(gzip.compress(plain.getvalue(), mtime=0) if path.suffix == ".gz" else plain.getvalue())
    return path


def samples(faces):
    return [
        member
        for n, (_, label, image) in enumerate(faces)
        for member in ((f"{n}.jpg", image), (f"{n}.cls", label.encode()))
    ]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_identity_folders_under_a_wrapper(tmp_path, faces, picture, read, name):
    members = [(f"./set/é{path}", image) for path, _, image in faces]
    members += [("__MACOSX/set/0/._00.jpg", b"x"), ("set/README", b"x"), ("set/é0/00.jpg", picture(0))]
    result = read(pack(tmp_path / name, members))
    assert result.labels == {f"set/é{path}": f"é{label}" for path, label, _ in faces}
    assert result.reasons == {"set/é0/00.jpg~2": "repeated_key"}


def test_members_are_never_unpacked(tmp_path, picture, read):
    (tmp_path / "in").mkdir()
    members = [("../up/a.jpg", picture(0)), (f"{tmp_path}/absolute/a.jpg", picture(1))]
    assert len(read(pack(tmp_path / "in/a.tar", members), out=tmp_path / "out").rows) == 2
    assert not list(tmp_path.rglob("*.jpg"))


def test_webdataset_samples(tmp_path, picture, read):
    members = [
        *[("m.1/a.cls", b"007\n"), ("m.1/._a.JPG", b"x"), ("m.1/a.JPG", picture(0)), ("m.1/a.json", b'{"age": 9}')],
        *[("b.left.png", picture(1, format="PNG")), ("b.right.jpg", picture(2)), ("b.cls", b"7")],
        *[("c.jpg", picture(3)), ("d.cls", b"7"), ("info.json", b"{}")],
    ]
    result = read(pack(tmp_path / "a.tar", members))
    assert result.labels == {"m.1/a": "007", "b.left.png": "7", "b.right.jpg": "7"}
    assert result.reasons == {"c": "no_label", "d": "missing"} and result.rows[0]["json"] == '{"age": 9}'


def test_shards_that_each_count_from_zero(tmp_path, faces, read):
    pack(tmp_path / "0.tar", samples(faces[:6]))
    pack(tmp_path / "1.tar.gz", samples(faces[6:]))
    result = read(tmp_path)
    assert result.pairs == [(label, image) for _, label, image in faces] and result.rows[-1]["key"] == "1.tar.gz/5"


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_an_archive_that_expands_too_far_is_refused(tmp_path, read, monkeypatch, name):
    monkeypatch.setattr(archives, "FREE_BYTES", 0)
    with pytest.raises(CurationError, match="100 times its size"):
        read(pack(tmp_path / name, [("a/a.bmp", bytes(1 << 20))]))


@pytest.mark.parametrize("tail", [b"", b"?" * 512 + bytes(512) + b"more"])
def test_a_tar_that_ends_early_is_not_taken_as_whole(tmp_path, faces, read, tail):
    path = pack(tmp_path / "a.tar", samples(faces))
    with tarfile.open(path) as archive:
        cut = archive.getmembers()[6].offset
    path.write_bytes(path.read_bytes()[:cut] + tail)
    with pytest.raises(CurationError, match="damaged, cut short"):
        read(path)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "shard.tar.gz"])
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4)), min_size=1, max_size=2))
def test_damage_is_named_and_never_swaps_labels(tmp_path_factory, faces, read, damage, name, edits):
    members = samples(faces) if name.startswith("shard") else [(path, image) for path, _, image in faces]
    path = pack(tmp_path_factory.mktemp("archive") / name, members)
    path.write_bytes(damage(path.read_bytes(), edits))
    try:
        result = read(path)
    except CurationError as error:
        assert name in str(error)
        return
    owners = {image: label for _, label, image in faces}
    assert len(result.rows) + len(result.rejects) == 12
    assert all(owners.get(image, label) == label for label, image in result.pairs)
