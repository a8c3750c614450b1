"""The usual ways to clean a face set. Each takes unit vectors and labels, and gives labels with -1 for dropped.

A peer with thresholds yields a result for each setting, and is scored by its best: a choice that needs the truth.
"""

from collections.abc import Iterator

import numpy as np
from scipy.cluster import hierarchy
from scipy.sparse import block_diag, csgraph, csr_matrix
from scipy.spatial.distance import squareform
from sklearn.cluster import DBSCAN
from sklearn.neighbors import sort_graph_by_row_values
from sklearn.preprocessing import normalize

COSINES = np.arange(0.15, 0.76, 0.05)


def _centers(vectors: np.ndarray, label: np.ndarray) -> np.ndarray:
    sums = np.zeros((label.max() + 1, vectors.shape[1]), np.float32)
    np.add.at(sums, label[label >= 0], vectors[label >= 0])
    return normalize(sums)


def centroid_cut(vectors: np.ndarray, label: np.ndarray) -> Iterator[np.ndarray]:
    """Drop the images that are far from their label's mean."""
    cosine = (vectors * _centers(vectors, label)[label]).sum(1)
    for threshold in (-1, *COSINES):
        yield np.where(cosine >= threshold, label, -1)


def dbscan_merge(vectors: np.ndarray, label: np.ndarray) -> Iterator[np.ndarray]:
    """Keep each label's largest DBSCAN cluster, then join the labels whose centers are close."""
    # One run serves all labels, as images of different labels are put out of each other's reach.
    groups = np.split(order := np.argsort(label), np.cumsum(np.bincount(label))[:-1])
    within = block_diag([np.maximum(1 - vectors[rows] @ vectors[rows].T, 1e-6) for rows in groups], "coo")
    graph = csr_matrix((within.data, (order[within.row], order[within.col])))
    graph = sort_graph_by_row_values(graph, warn_when_not_sorted=False)
    for threshold in (-0.5, *COSINES[::2]):
        cluster = DBSCAN(1 - threshold, min_samples=2, metric="precomputed").fit_predict(graph)
        merit = np.where(cluster >= 0, np.bincount(cluster + 1)[cluster + 1] * len(label) + cluster, -1)
        best = np.zeros(label.max() + 1, int)
        np.maximum.at(best, label, merit)
        kept = np.where(merit == best[label], label, -1)
        centers = _centers(vectors, kept)
        cosine = centers @ centers.T
        for close in (0.4, 0.5, 0.6, 0.7, 0.8):
            yield np.append(csgraph.connected_components(csr_matrix(cosine >= close))[1], -1)[kept]


def average_linkage(vectors: np.ndarray, label: np.ndarray) -> Iterator[np.ndarray]:
    """Forget the labels, and cluster all images."""
    tree = hierarchy.linkage(squareform(np.maximum(1 - vectors @ vectors.T, 0), checks=False), "average")
    for threshold in np.arange(0.15, 0.66, 0.025):
        yield hierarchy.fcluster(tree, 1 - threshold, "distance")


def cleanlab(vectors: np.ndarray, label: np.ndarray) -> Iterator[np.ndarray]:
    """Datalab's label and outlier checks. What it flags is dropped, or takes the label that it suggests."""
    from cleanlab import Datalab

    lab = Datalab({"label": label}, label_name="label", verbosity=0)
    lab.find_issues(features=vectors, issue_types={"label": {}, "outlier": {}})
    issues, outlier = lab.get_issues("label"), lab.get_issues("outlier")["is_outlier_issue"].to_numpy()
    wrong = issues["is_label_issue"].to_numpy()
    for repaired in (np.where(wrong, -1, label), np.where(wrong, issues["predicted_label"].to_numpy(), label)):
        yield repaired
        yield np.where(outlier, -1, repaired)


PEERS = {peer.__name__: peer for peer in (centroid_cut, dbscan_merge, cleanlab, average_linkage)}
