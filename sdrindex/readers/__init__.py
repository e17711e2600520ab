"""Readers that turn input files and Python records into articles and paragraphs."""
