"""Scores, their intervals and their controls."""
