"""Connected components, as an array."""

import networkx as nx
import numpy as np


def components(nodes: int, pairs: np.ndarray) -> np.ndarray:
    """The lowest node of each node's connected component, given the edges as P x 2."""
    lowest = np.arange(nodes)
    for component in nx.connected_components(nx.Graph(pairs.tolist())):
        lowest[list(component)] = min(component)
    return lowest
