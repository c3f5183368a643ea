"""Serial, GIL-free Numba kernels over tables of images (see `table`).

Kernels check no bounds: `feedhorn.engine.images` validates the geometry before it calls them.
"""
