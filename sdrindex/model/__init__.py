"""Fitting a map, and applying it to turn counts into profiles, clusters and bits. Arrays in, arrays out."""
