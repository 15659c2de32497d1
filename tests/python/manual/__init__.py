"""Reads the manual and runs its examples. docs/contributing.md tells how a block is marked."""
