"""What needs PyTorch: the back end of `torch.compile`, and the tracer of `tensmith.jit`."""
