"""The key of a persistent entry: a digest of everything that its result can rest on."""
