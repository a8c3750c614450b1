"""One module per storage format. Each offers `records.Format`; those that are exported to also have `write`."""
