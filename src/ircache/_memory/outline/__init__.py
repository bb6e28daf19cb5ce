"""`outline`: emit a function's body once a module, and a call to it each time."""
