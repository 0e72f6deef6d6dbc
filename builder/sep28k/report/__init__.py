"""A self-contained HTML report on a release, and on results."""

lazy from sep28k.report.page import write_report
