"""Kills, full disks and damaged input."""
