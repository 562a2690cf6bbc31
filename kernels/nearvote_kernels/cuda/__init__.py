"""The GPU backend: the kernels in src/, launched through CuPy.

A search seeds each query's bound from a few rows, then takes the rest in stages that grow. Each
stage is three launches (screen or walk, verify, select), and the host waits once, at the end.
"""
