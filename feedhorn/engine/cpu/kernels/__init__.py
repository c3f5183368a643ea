"""Serial, GIL-free Numba kernels over tables of images (see `table`).

Kernels check no bounds: `feedhorn.engine.cpu.image_table` validates the geometry before it calls them.
"""
