"""Serves a compiled model over HTTP from two Ray Serve replicas, on this machine alone."""
