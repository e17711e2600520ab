"""Scores of word vectors on test sets, and sweeps over the settings of `fit`."""
