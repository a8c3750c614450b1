"""Sources in, shards in the store, exports out."""
