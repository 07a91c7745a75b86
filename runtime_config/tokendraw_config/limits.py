"""Every limit that more than one layer enforces. The build hands those that C++ needs to it."""

# 2^16 chunks of 32 tokens: the GPU numbers chunks in 16 bits, and 2^21 tokens of mass 2^42 still fit 64.
MAX_VOCAB_SIZE = 2**21
# Columns of `candidates`. A row keeps the drafts on its path in shared memory.
MAX_DRAFT_TOKENS = 128
# Three times what the OpenAI API allows, and still found in the GPU's shortest list.
MAX_TOP_LOGPROBS = 64
# The longest list that the GPU can sort in the 99 KB of shared memory that every supported card has.
MAX_KEPT = 4096
# Ids to score in one row. The GPU sorts them, in runs whose doubled length must fit an int32.
MAX_SCORED_IDS = 2**28
# Every slot reserves 8 bytes for each entry.
MAX_LOGIT_BIAS_ENTRIES = 1024
# Of `banned_sequences`, and of `sequence_bias`. Every step tries them all, four to a GPU thread.
MAX_SEQUENCES = 1024
MAX_SEQUENCE_LENGTH = 32
# The longest n-gram, and the longest run that DRY counts. It bounds the work for each token of the history.
MAX_RUN = 64
# Of the markers that open and close a block of thought.
MAX_MARKER_LENGTH = 16
# What `max_history` may be, so that a place in the history fits an int32 with room to count past it.
MAX_HISTORY = 2**30
# Columns of a screened head, whose products of bytes must add up within an int32.
MAX_HEAD_WIDTH = 2**16

# Anything lower is greedy, as in vLLM.
LEAST_TEMPERATURE = 1e-5
