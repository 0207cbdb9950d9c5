"""The op layer: every composite once, over the primitives. Internal: the front ends share it.

A function here takes NumPy arrays, tensors or the values of a recording, and returns the same kind; so the
same code runs at once or records. It computes only through `primitives`, and moves data only with those and
with what `arrays.Array` lists. To stay recordable, it branches on ranks and dtypes but not on sizes, checks
sizes with `graph.require`, and uses what a primitive returns, also where that wrote to an argument.
"""
