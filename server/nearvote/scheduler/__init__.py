"""Decides when each search runs.

There are two lanes, which run side by side. Small calls share batches in the interactive lane
(interactive.py). Large calls and long jobs take the bulk lane in slices, and hold back while the
other is busy (bulk.py). In each lane, models take turns (queue.py).
"""
