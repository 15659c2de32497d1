"""Builds a folder that checks and times CUDA libraries on a machine with a GPU and PyTorch."""
