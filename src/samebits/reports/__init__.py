"""Findings, and their text, JSON and HTML forms."""

from samebits._lazy import claim
from samebits.reports._model import Finding, Report

__all__ = ["Finding", "Report"]
claim(__name__)
