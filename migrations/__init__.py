"""The Alembic migrations of the index format."""
