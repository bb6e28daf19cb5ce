"""The report and its advice. It reads only counts."""
