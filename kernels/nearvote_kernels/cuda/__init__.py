"""The GPU backend: the kernels in src/, launched through CuPy.

A search seeds each query's bound from a sample of the rows, then takes all of them in stages that
grow. A stage is two launches: a screen or a walk finds candidates, and `settle` verifies them.
The host waits once, at the end.

CuPy gives memory, streams and the compiler. None of its array operations is used, since those
compile on first use and flush float32 subnormals.
"""
