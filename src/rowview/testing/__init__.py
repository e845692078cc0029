"""Checks for the promises that every step keeps, for rowview's steps and for your own."""

from rowview.testing.checks import check_step

__all__ = ["check_step"]
