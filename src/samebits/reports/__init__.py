"""Findings, and their text, JSON and HTML forms."""

from samebits.reports._model import Finding, Report, Trial

__all__ = ["Finding", "Report", "Trial"]
