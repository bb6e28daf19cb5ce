"""The report: its table, its estimate of the time saved, and its advice."""

from .report import Report, report

__all__ = ["Report", "report"]
