"""Every definition that is more than one kernel call. Internal: the front ends share it.

Functions here take NumPy arrays or tensors and return the same kind. They compute only through `_core`, and
move data only with what both kinds offer: `shape`, `ndim`, `reshape`, `swapaxes`, slicing and `arrays`.
"""
