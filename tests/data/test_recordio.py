import hashlib
import io
import json
import shutil
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.data.formats import recordio
from curation.data.formats.recordio import HEADER, MAGIC_BYTES
from curation.data.images import decode, extension
from curation.errors import CurationError
from curation.stages import ingest

LAYOUTS = ["big_label", "continuation", "header_array", "header_scalar", "headerless", "im2rec"]


def framed(data, step):
    """(offset, label, payload) of each intact record, found range by range."""
    found = []
    for start in range(0, len(data), step):
        frames = recordio.frame(io.BytesIO(data), start, min(start + step, len(data)))
        for n in np.flatnonzero(frames.intact):
            found.append(
                (frames.offsets[n], frames.labels[n], frames.data[frames.starts[n] : frames.ends[n]].tobytes())
            )
    return found


@pytest.fixture
def rec(tmp_path, faces):
    recordio.write(tmp_path, np.array([int(label) for _, label, _ in faces]), [image for _, _, image in faces])
    return tmp_path / "train.rec"


def set_offsets(rec, changes, more=""):
    index = dict(line.split("\t") for line in rec.with_suffix(".idx").read_text().splitlines())
    changed = index | {key: change(index) for key, change in changes.items()}
    rec.with_suffix(".idx").write_text("".join(f"{k}\t{v}\n" for k, v in changed.items() if v is not None) + more)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("with_index", [True, False])
def test_what_mxnet_wrote(shared, tmp_path, read, layout, with_index):
    folder = shared / "formats" / "recordio" / layout
    expected = json.loads((folder / "expected.json").read_text())
    found = framed((folder / "train.rec").read_bytes(), 400)
    assert [(at, hashlib.sha256(data).hexdigest()) for at, _, data in found] == [
        (record["offset"], record["sha256"]) for record in expected
    ]
    result = read(folder if with_index else shutil.copy(folder / "train.rec", tmp_path), max_rejected_share=1)
    images = [record for record in expected if record["payload_len"] > 100]
    assert result.labels == {str(record["key"]): str(int(np.ravel(record["label"])[0])) for record in images}
    assert len(result.rejects) == (4 if layout == "continuation" else 0)


def test_our_framing_is_mxnets(shared):
    data = (shared / "formats/recordio/continuation/train.rec").read_bytes()
    records = (HEADER.pack(0, label, n, 0) + payload for n, (_, label, payload) in enumerate(framed(data, 4096)))
    assert b"".join(map(recordio.encode, records)) == data


PAYLOADS = st.lists(st.binary(max_size=5) | st.just(MAGIC_BYTES), max_size=8).map(b"".join)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 2**24), PAYLOADS), max_size=6), st.integers(1, 40))
def test_round_trip_in_ranges_of_any_size(records, words):
    data = b"".join(recordio.encode(HEADER.pack(0, label, 0, 0) + payload) for label, payload in records)
    assert [(label, payload) for _, label, payload in framed(data, 4 * words)] == records


def test_a_record_longer_than_the_look_ahead():
    payload = bytes(200_000) + MAGIC_BYTES + bytes(70_001)
    data = recordio.encode(HEADER.pack(0, 1, 0, 0) + payload) * 2
    assert [found for _, _, found in framed(data, 100_000)] == [payload] * 2


@settings(max_examples=80)
@given(st.data(), st.booleans())
def test_damage_never_gives_an_image_another_label(tmp_path_factory, faces, read, data, with_index):
    """A label's own four bytes are spared: RecordIO has no checksum that could show a change in them."""
    folder = tmp_path_factory.mktemp("rec")
    recordio.write(folder, np.array([int(label) for _, label, _ in faces]), [image for _, _, image in faces])
    content = bytearray((folder / "train.rec").read_bytes())
    offsets = [at for at, _, _ in framed(bytes(content), 1 << 20)]
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.sampled_from(offsets)) + data.draw(st.sampled_from([0, 4, 5, 7, 8, 16, 32, 36]))
        junk = data.draw(st.binary(min_size=1, max_size=4) | st.just(MAGIC_BYTES))
        content[at : at + len(junk)] = junk
    (folder / "train.rec").write_bytes(content[: data.draw(st.none() | st.integers(0, len(content)))])
    if not with_index:
        (folder / "train.idx").unlink()
    try:
        result = read(folder, max_rejected_share=1)
    except CurationError as error:
        assert "train.rec" in str(error)
        return
    truth = {image[-60:-20]: label for _, label, image in faces}
    assert all([truth[mark] for mark in truth if mark in image] == [label] for label, image in result.pairs)


def test_a_truncated_file_keeps_its_whole_records(rec, read):
    data = rec.read_bytes()
    rec.write_bytes(data[: framed(data, 1 << 20)[10][0] + 500])
    result = read(rec)
    assert list(result.labels) == [str(key) for key in range(1, 11)]
    assert result.reasons == {"11": "damaged_record", **dict.fromkeys(["12", "0", "13", "14", "15"], "bad_offset")}


def test_wild_offsets_and_repeated_keys(rec, read):
    offset = framed(rec.read_bytes(), 1 << 20)[7][0]
    wild = {"2": lambda _: 2**64 - 1, "3": lambda index: int(index["3"]) + 6, "5": lambda index: index["9"]}
    set_offsets(rec, wild | {"8": lambda _: None, "12": lambda _: None}, more=f"1\t{offset}\n")
    result = read(rec)
    assert list(result.labels) == ["1", "4", "6", "7", "9", "10", "11"]
    assert [result.reasons[key] for key in ("2", "3", "5", "1~2")] == ["bad_offset"] * 3 + ["repeated_key"]
    assert result.reasons["12"] == "unindexed" and len(result.rejects) == 5


def test_a_corrupt_image_in_mid_shard_and_a_nan_label(tmp_path, faces, read):
    records = [HEADER.pack(0, int(label), 0, 0) + image for _, label, image in faces]
    records[2] = records[2][:-300] + b"\xff\xc4\x00\x05" + records[2][-296:]
    records[3] = HEADER.pack(0, np.nan, 0, 0) + faces[3][2]
    (tmp_path / "a.rec").write_bytes(b"".join(map(recordio.encode, records)))
    assert read(tmp_path / "a.rec").reasons == {"2": "unreadable", "3": "no_label"}


@pytest.mark.parametrize(("name", "content"), [("train.idx", b"1\tx\n"), ("train.idx", b""), ("train.rec", b"")])
def test_a_useless_file_is_named(rec, read, name, content):
    (rec.parent / name).write_bytes(content)
    with pytest.raises(CurationError, match=name):
        read(rec)


def test_the_header_gives_key_ranges_as_trainers_read_them(tmp_path, picture):
    keys = recordio.write(tmp_path, np.array([1, 0, 1]), [picture(n) for n in range(3)])
    data, index = (tmp_path / "train.rec").read_bytes(), np.loadtxt(tmp_path / "train.idx", int)
    assert keys.to_pylist() == ["2", "1", "3"] and (tmp_path / "property").read_text() == "2,112,112"
    assert [struct.unpack_from("<2f", data, index[key, 1] + 32) for key in (0, 4, 5)] == [(4, 6), (1, 2), (2, 4)]


def test_images_that_mxnet_cannot_decode_are_written_as_png(tmp_path, picture, read):
    recordio.write(tmp_path, np.array([0]), [webp := picture(0, format="WEBP")])
    [(_, image)] = read(tmp_path).pairs
    assert extension(image) == "png" and decode(image).tobytes() == decode(webp).tobytes()


def test_counts_that_floats_would_round_are_never_written(tmp_path, picture, read, monkeypatch):
    monkeypatch.setattr(recordio, "EXACT_FLOATS", 3)
    recordio.write(tmp_path, np.array([0, 1, 1]), [picture(n) for n in range(3)])
    result = read(tmp_path)
    assert result.labels == {"0": "0", "1": "1", "2": "1"}
    assert ingest.counts(result.run)[tmp_path.name]["metadata"] == 0
    with pytest.raises(CurationError, match="4 labels"):
        recordio.write(tmp_path, np.arange(4), [])
