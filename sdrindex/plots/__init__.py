"""Pictures: matplotlib figures, which need the extra `plot`, and drawings in the terminal."""
