"""Models: immutable snapshots that are searched, and the writes that replace them.

registry.py   the models by name: fit, drop, load, and the background work
model.py      one model: its current snapshot, group commits and merges
transaction.py      the next snapshot, built from a group of writes
answers.py    a query's path: encode, search, vote
snapshot.py   a version of the rows, as segments (segment.py) with a definition (definition.py)
"""
