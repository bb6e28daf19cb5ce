"""Telling handles apart, serialising and fingerprints.

Only this package knows how MLIR's Python bindings differ. It patches none of them.
"""
