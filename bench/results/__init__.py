"""What a run measures, and the files, tables and chart that show it. It needs only Python."""
