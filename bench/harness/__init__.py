"""Prepares, checks and times workloads."""
