"""Stored results → findings, figures, tables and one HTML page."""
