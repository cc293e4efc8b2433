"""Reporting and summarizing values. The public names are on the root package."""

from chainer_lite.reporting.reporter import Reporter, get_current_reporter, report, report_scope
from chainer_lite.reporting.summary import DictSummary, Summary

__all__ = ["DictSummary", "Reporter", "Summary", "get_current_reporter", "report", "report_scope"]
