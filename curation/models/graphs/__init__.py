"""ONNX graphs: read, and turned into PyTorch modules."""

PREPROCESSING_KEY = "curation.preprocessing"  # in the metadata of a graph that this package wrote
