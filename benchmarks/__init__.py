"""Measurements that need outside data or a quiet machine. `python -m benchmarks` lists them."""
