"""Tables of large blocks, kept on workers or spilled to disk.

An operation on such blocks only records a task. `TaskGraph` later orders the tasks, deals them out
to the owners of the blocks, and can run them again from a checkpoint.
"""
