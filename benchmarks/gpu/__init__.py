"""What needs a real card (`make gpu-check`), and the host's share of a search, which does not."""
