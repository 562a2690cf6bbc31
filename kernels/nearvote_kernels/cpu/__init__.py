"""The CPU backend: the layouts of the GPU, searched by Numba.

backend.py                 builds indexes, and shares a search out between threads
walk.py, sweep.py          the kernels, for a tree and for shells
best.py                    float64 keys, and each query's best k
panels.py                  the int8 inner loop, in the CPU's best instructions
vectors.py, structs.py     explicit SIMD and C structs for Numba
"""
