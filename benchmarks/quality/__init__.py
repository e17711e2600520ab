"""Scores of the answers."""
