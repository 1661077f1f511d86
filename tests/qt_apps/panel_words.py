"""Imported by panel.py as a script's sibling."""

GREETING = "Hello"
