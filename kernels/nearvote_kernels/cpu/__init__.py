"""The CPU backend: the layouts of the GPU, searched by Numba.

    backend.py         chooses a layout for the rows
    index.py           stores each layout, and shares a search out between threads

The kernel for narrow tables:

    walk.py            walks the tree, nearest box first
    tree_keys.py       the keys of a family of boxes, and of a leaf of rows
    other_metrics.py   the terms of Chebyshev, Hamming and Minkowski

The kernel for wide tables:

    tile_scan.py       takes a block of queries through the cells and their tiles
    coded_queries.py   the queries as int8 codes
    screen.py          one tile against those queries: thresholds, scores and bounds
    microkernels.py    the int8 inner loop, in the CPU's best instructions
    shortlist.py       the rows that passed the screen, and their verification

What both kernels use:

    arguments.py       the rows and the batch of queries, as C structs
    keys.py            a row's float64 key
    topk.py            each query's best k
    jit.py, llvm.py, simd.py, structs.py   compilation, explicit SIMD and C structs for Numba
"""
