"""The explorer: a read-only JSON API, and one page that calls it."""
