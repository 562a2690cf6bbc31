"""Scores a model on rows whose targets are known: validation, tuning and calibration."""
