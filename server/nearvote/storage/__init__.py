"""Durable storage on Lance. docs/storage.md gives the format.

Importing a module of this package loads Lance, which an in-memory server must never do. Only
`records` and `ownership` are free of it.
"""
