"""The rows that run on a GPU, by subject. harness/work.py says how to write one."""
