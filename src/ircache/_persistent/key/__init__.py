"""What is known before a body runs, and the digests of values and of code."""
