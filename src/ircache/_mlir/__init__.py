"""The only code that knows how MLIR's Python bindings differ."""
