"""Check mode: running the body on a hit too, and comparing the results."""
