"""Which images decode, found without decoding most of them.

Once a JPEG's header has been read, only a marker or the end of the file can make its decoder fail: any other bits
decode to something. So a file decodes if it has the very header of one that did, no marker in its scan, and an end
marker. The crops of a set nearly always share one header. Every other image is decoded in full.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.data.images import UnreadableImage, decode
from curation.data.records import spans

START_OF_SCAN, END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
MARKER = r"\xff(?:[^\x00]|$)"
MAX_HEADERS = 8  # tried on a batch; each costs a pass over it


def measure(images: pa.BinaryArray, wanted: np.ndarray) -> tuple[np.ndarray, dict[int, UnreadableImage]]:
    """The N x 2 upright sizes of the `wanted` images, 0 elsewhere, and the error of each that does not decode."""
    sizes = np.zeros((len(images), 2), np.int64)
    errors = {}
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
        if tries < MAX_HEADERS and data.endswith(END_OF_IMAGE) and (scan := data.rfind(START_OF_SCAN)) > 0:
            tries += 1
            alike = _have_plain_scans(images, data[: scan + 2 + int.from_bytes(data[scan + 2 : scan + 4])])
            if alike[row]:
                sizes[alike & unknown] = sizes[row]
                unknown &= ~alike
            if not unknown.any():
                break
    return sizes, errors


def _have_plain_scans(images: pa.BinaryArray, header: bytes) -> np.ndarray:
    """Which images are this header, a scan with no marker in it, and the end marker."""
    _, offsets, content = images.buffers()
    bounds = np.frombuffer(offsets, np.int32)[images.offset : images.offset + len(images) + 1]
    starts, ends = bounds[:-1] + len(header), bounds[1:] - len(END_OF_IMAGE)
    framed = pc.and_(pc.starts_with(images, header), pc.ends_with(images, END_OF_IMAGE)).fill_null(False)
    framed = np.asarray(framed) & (starts < ends)
    scans = spans(content, np.where(framed, starts, bounds[:-1]), np.where(framed, ends, bounds[:-1]))
    return framed & ~np.asarray(pc.match_substring_regex(scans, MARKER))[::2]
