"""Export of word vectors and slim indexes to files."""
