"""Serial, GIL-free Numba kernels over tables of images (see `table`).

A kernel's body checks no bounds. It declares what it assumes, and `bounds` checks that before every call.
"""
