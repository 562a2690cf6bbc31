"""One immutable version of a model: its definition, its segments and their memory."""
