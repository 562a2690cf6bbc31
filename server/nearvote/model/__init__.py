"""Models by name, and the writes that replace their snapshots.

registry.py      the models by name: fit, drop and load
model.py         one model: its current snapshot, and group commits
transaction.py   the next snapshot, built from a group of writes
receipts.py      the replies to recent writes
compaction.py    background work: merging segments, and compacting the log
"""
