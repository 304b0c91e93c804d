"""Turning an update into one native call."""
