"""One request against one snapshot: encode, search, predict and explain."""
