"""The one thing in the code that makes stored results stale.

Raise a number when the same input and settings give another result. It is part of the names in the store, and of the
fingerprint of each stage that `stages/table.py` lists it for.
"""

READING = 7  # sources to shards
EMBEDDING = 3  # images to embeddings
TRAINING = 1  # losses, heads and the loop
SEARCHING = 5  # embeddings to evidence
DECIDING = 4  # evidence to the label map
REPORTING = 2
SCORING = 2
