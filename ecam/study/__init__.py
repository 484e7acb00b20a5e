"""Comparisons across finished runs. Nothing here trains."""
