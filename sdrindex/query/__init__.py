"""Answering questions from an index. Nothing here writes."""
