"""From neighbours to predictions. It is the same code for every backend."""
