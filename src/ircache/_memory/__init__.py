"""The caches that hold live IR. `installation.install()` connects them to the bindings."""
