"""Durable storage on Lance. docs/storage.md gives the format.

Importing a module of this package loads Lance, which an in-memory server never does; `records` is the exception.
"""
