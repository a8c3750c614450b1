"""Sub-centers are produced, merged, dropped and given their images."""
