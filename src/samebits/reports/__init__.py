"""Findings, and their text, JSON and HTML forms."""

from samebits._support.lazy import claim
from samebits.reports._model import Finding
from samebits.reports._report import Report

__all__ = ["Finding", "Report"]
claim(__name__)
