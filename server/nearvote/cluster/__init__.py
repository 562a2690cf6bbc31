"""Models that are sharded over the workers of a Dask cluster.

The *front* is the server that clients call. It keeps each row's id, targets and attributes, takes
the writes, and votes. The values of its large segments are on the workers, which read them from the
model's log.

actor.py     the actor on each worker, which holds shards and searches them
workers.py   which workers are alive, and calls to them
index.py     a segment as shards: fan out, merge, and reload what was lost
builder.py   which segments are sharded
local.py     a cluster on this machine's GPUs
scoring.py   a partitioned data set, scored on the workers
"""
