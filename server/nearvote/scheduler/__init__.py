"""Decides when each search runs."""
