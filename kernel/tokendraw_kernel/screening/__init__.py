"""The screened head: exact draws from a one-byte copy of the weight. docs/screened-head.md has the proof."""
