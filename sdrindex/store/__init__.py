"""The SQLite file: connections, schema, and one module of readers and writers per group of tables."""
