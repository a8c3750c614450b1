"""Face models: backbones, loading, preprocessing and inference."""
