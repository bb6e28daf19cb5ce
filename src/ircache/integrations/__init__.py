"""Adapters to other libraries. Each is an extra, and does nothing until its `install()`."""
