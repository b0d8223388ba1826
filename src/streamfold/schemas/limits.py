"""The limits on input. They bound memory, and keep every message under Kafka's default size."""

RECORD_BYTES = 1 << 20
NESTING = 32
FEATURES = 10_000
CLASSES = 1_000
CLASS_NAME_BYTES = 200
# Per column. A category past this many is treated as missing, and counted.
CATEGORIES = 65_536
# Beyond this, sums of squares could overflow.
MAGNITUDE = 1e100
WORD_BUCKETS = 1 << 18
FOLDS = 100
MEMBERS = 1_000
MODELS = 32
# A sample stops waiting for its label once this many later ones have come.
PENDING = 1 << 25
# In a held-out set or a chunk.
KEPT_SAMPLES = 1_000_000
# Types are inferred from this many good records, out of at most twice as many.
INFERENCE_ROWS = 2_000
ID_BYTES = 1_000
WEIGHT = 1e9
# How much of a rejected record is kept.
REJECTION_BYTES = 1 << 16
# In one HTTP request.
REQUEST_BYTES = 4 << 20
REQUEST_SAMPLES = 1_000
EXPLAINED_SAMPLES = 16
# In one explanation.
FEATURES_EXPLAINED = 5
