"""The nearvote server. docs/architecture.md follows one query and one write through it."""

__version__ = "0.1.0"
