"""The key of an in-memory call."""
