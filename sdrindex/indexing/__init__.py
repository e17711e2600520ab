"""The commands that modify an index, in transactions, and `verify`."""
