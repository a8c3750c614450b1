"""The peers, each as a whole command: `python plain.py NAME INPUT OUTPUT [MODEL]`."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

SAME_COSINE, MERGE_COSINE = 0.5, 0.8
EMBED_BATCH, THREADS = 16, int(os.environ.get("OMP_NUM_THREADS", "0"))


def _read(source: str) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    table = pq.read_table(source)
    vectors = table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1).astype(np.float32)
    return table, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), table["label"].to_numpy()


def _write(table: pa.Table, label: np.ndarray, out: str) -> None:
    pq.write_table(pa.table({"key": table["key"], "label": pa.array(label, mask=label < 0)}), out)


def dbscan(source: str, out: str) -> None:
    """Keep each label's largest DBSCAN cluster, then join the labels whose centers are close."""
    from scipy.sparse import csgraph, csr_matrix, vstack
    from sklearn.cluster import DBSCAN

    table, vectors, label = _read(source)
    kept, centers = np.full(len(label), -1), np.zeros((label.max() + 1, vectors.shape[1]), np.float32)
    for name, rows in enumerate(np.split(np.argsort(label), np.cumsum(np.bincount(label))[:-1])):
        cluster = DBSCAN(1 - SAME_COSINE, min_samples=2, metric="cosine").fit_predict(vectors[rows])
        if cluster.max() >= 0:
            rows = rows[cluster == np.bincount(cluster[cluster >= 0]).argmax()]
            kept[rows], center = name, vectors[rows].sum(0)
            centers[name] = center / np.linalg.norm(center)
    blocks = np.array_split(centers, 1 + len(centers) // 2048)
    close = vstack([csr_matrix(block @ centers.T >= MERGE_COSINE) for block in blocks])
    _write(table, np.append(csgraph.connected_components(close)[1], -1)[kept], out)


def cleanlab(source: str, out: str) -> None:
    """Datalab's label and outlier checks. A wrong label takes the one that it suggests, and an outlier is dropped."""
    from cleanlab import Datalab

    table, vectors, label = _read(source)
    lab = Datalab({"label": label}, label_name="label", verbosity=0)
    lab.find_issues(features=vectors, issue_types={"label": {}, "outlier": {}})
    label = np.where((issues := lab.get_issues("label"))["is_label_issue"], issues["predicted_label"], label)
    _write(table, np.where(lab.get_issues("outlier")["is_outlier_issue"], -1, label), out)


def _embed(network: Callable[[np.ndarray], np.ndarray], folder: str, out: str) -> None:
    files, features = sorted(Path(folder).glob("*/*.jpg")), []
    for start in range(0, len(files), EMBED_BATCH):
        pixels = np.stack([Image.open(file).convert("RGB") for file in files[start : start + EMBED_BATCH]])
        images = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32) / 127.5 - 1
        features.append((network(images) + network(images[..., ::-1].copy())) / 2)
    np.save(out, np.concatenate(features))


def openvino(folder: str, out: str, model: str) -> None:
    """In bfloat16 where the CPU has it."""
    sys.modules["openvino.tools.ovc"] = None  # the model converter, whose telemetry reports each import
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape([EMBED_BATCH, *list(graph.input().partial_shape)[1:]])
    native = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    options = {"INFERENCE_PRECISION_HINT": "bf16" if native else "f32", "INFERENCE_NUM_THREADS": THREADS}
    request = core.compile_model(graph, "CPU", options).create_infer_request()

    def network(images: np.ndarray) -> np.ndarray:
        full = images if len(images) == EMBED_BATCH else np.resize(images, (EMBED_BATCH, *images.shape[1:]))
        return request.infer(full, share_inputs=True)[0][: len(images)]

    _embed(network, folder, out)


def pytorch(folder: str, out: str, model: str) -> None:
    import torch

    from curation.models import loading

    network = loading.load(model).network.eval()
    with torch.inference_mode():
        _embed(lambda images: network(torch.from_numpy(images)).numpy(), folder, out)


def onnxruntime(folder: str, out: str, model: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model, options)
    _embed(lambda images: session.run(None, {session.get_inputs()[0].name: images})[0], folder, out)


if __name__ == "__main__":
    {peer.__name__: peer for peer in (dbscan, cleanlab, openvino, pytorch, onnxruntime)}[sys.argv[1]](*sys.argv[2:])
