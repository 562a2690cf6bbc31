"""Turns the PTX that NVRTC emits into C, one instruction at a time."""
