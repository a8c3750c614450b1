"""Which images decode, found without decoding most of them.

Once a JPEG's header has been read, only a marker or the end of the file can make its decoder fail: any other bits
decode to something. So a file decodes if it has the very header of one that did, no marker in its scan, and an end
marker. The crops of a set nearly always share one header. Every other image is decoded in full.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.data.images import UnreadableImage, decode

START_OF_SCAN, END_OF_IMAGE = 0xDA, 0xD9
MAX_HEADERS = 8  # tried on a batch; each costs a pass over it
BLOCK_BYTES = 1 << 18  # stays in the processor's cache


def measure(images: pa.BinaryArray, wanted: np.ndarray) -> tuple[np.ndarray, dict[int, UnreadableImage]]:
    """The N x 2 upright sizes of the `wanted` images, 0 elsewhere, and the error of each that does not decode."""
    sizes = np.zeros((len(images), 2), np.int64)
    errors = {}
    header_bytes = _header_bytes(images)
    unknown = wanted.copy()
    tries = 0
    for row in np.flatnonzero(wanted).tolist():
        if not unknown[row]:
            continue
        data = images[row].as_py() or b""
        unknown[row] = False
        try:
            sizes[row] = decode(data).size
        except UnreadableImage as error:
            errors[row] = error
            continue
        if header_bytes[row] and tries < MAX_HEADERS:
            tries += 1
            same = pc.starts_with(images, data[: header_bytes[row]]).fill_null(False)
            alike = np.asarray(same) & (header_bytes == header_bytes[row]) & unknown
            sizes[alike] = sizes[row]
            unknown &= ~alike
            if not unknown.any():
                break
    return sizes, errors


def _header_bytes(images: pa.BinaryArray) -> np.ndarray:
    """Where each image's scan begins, if that runs with no marker up to a final end marker; otherwise 0."""
    _, offsets, content = images.buffers()
    bounds = np.frombuffer(offsets, np.int32)[images.offset : images.offset + len(images) + 1]
    data = np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]]
    starts, ends = bounds[:-1] - bounds[0], bounds[1:] - bounds[0]

    blocks = range(0, max(len(data), 1), BLOCK_BYTES)
    escapes = np.concatenate([np.flatnonzero(data[:-1][at : at + BLOCK_BYTES] == 0xFF) + at for at in blocks])
    markers = escapes[data[escapes + 1] != 0]
    if len(markers) < 2:
        return np.zeros(len(images), np.int64)
    last = np.maximum(np.searchsorted(markers, ends - 1) - 1, 1)
    scan, end = markers[last - 1], markers[last]
    body = scan + 2 + data.take(scan + 3, mode="clip")  # a scan's own header is shorter than 256 bytes
    plain = (scan > starts) & (data[scan + 1] == START_OF_SCAN) & (body < end)
    plain &= (end == ends - 2) & (data[end + 1] == END_OF_IMAGE)
    return np.where(plain, body - starts, 0)
