"""The YuNet face detector (Wu, Peng, Yu 2023) on onnxruntime, which runs it nearly three times as fast as OpenCV."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from curation.data import onnx_session
from curation.errors import CurationError

STRIDES = (8, 16, 32)  # of its three grids; an input's sides are multiples of the last
OUTPUTS = [f"{kind}_{stride}" for kind in ("cls", "obj", "bbox", "kps") for stride in STRIDES]


class Faces(NamedTuple):
    """Each grid cell that sees a face gives one, so a face comes several times."""

    scores: np.ndarray  # N, from 0 to 1
    centers: np.ndarray  # N, as x + iy
    sides: np.ndarray  # N: the root of the box's area
    landmarks: np.ndarray  # N x 5, as x + iy


@lru_cache(64)
def _cells(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The corner, as x + iy, and the stride of each cell."""
    grids = [(np.arange(0, width, step) + 1j * np.arange(0, height, step)[:, None]).ravel() for step in STRIDES]
    return np.concatenate(grids), np.repeat(STRIDES, [len(grid) for grid in grids])


class YuNet:
    def __init__(self, model: bytes, name: str) -> None:
        import onnx

        try:
            graph = (parsed := onnx.load_from_string(model)).graph
            # Published files state one input size, which nothing in the network depends on.
            del graph.value_info[:]
            for value in (graph.input[0], *graph.output):
                value.type.tensor_type.ClearField("shape")
            self._input = graph.input[0].name
            self._session = onnx_session.start(parsed.SerializeToString(), threads=1)  # it is too small to share out
            self.faces(np.zeros((64, 96, 3), np.uint8), 0)
        except Exception as error:  # protobuf's and onnxruntime's own types
            raise CurationError(f"{name} is not a YuNet model: {' '.join(str(error).split())[:200]}") from error

    def faces(self, pixels: np.ndarray, min_score: float) -> Faces:
        """The faces in H x W x 3 RGB pixels."""
        batch = np.ascontiguousarray(pixels.transpose(2, 0, 1)[None, ::-1], np.float32)
        outputs = self._session.run(OUTPUTS, {self._input: batch})
        kind, presence, boxes, points = (np.concatenate(outputs[n : n + 3], axis=1)[0] for n in range(0, 12, 3))
        squared = (kind * presence)[:, 0]
        found = np.flatnonzero(squared >= min_score**2)
        corners, strides = (values[found] for values in _cells(*pixels.shape[:2]))
        boxes = boxes[found]
        return Faces(
            np.sqrt(squared[found]),
            corners + strides * boxes.view(np.complex64)[:, 0],
            strides * np.exp((boxes[:, 2] + boxes[:, 3]) / 2),
            corners[:, None] + strides[:, None] * points[found].view(np.complex64),
        )
