"""What needs PyTorch. `backend` serves `torch.compile`, and `jit` traces Python functions.

Each gives an ATen graph to the modules here, which compile it and call the result; see `program`.
"""
