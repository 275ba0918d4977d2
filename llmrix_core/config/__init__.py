"""The configuration: its schema, and reading it from a file or a mapping."""
