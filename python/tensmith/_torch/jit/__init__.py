"""`tensmith.jit` and the transforms: tracing a Python function, and calling what that gives."""
