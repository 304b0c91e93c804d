"""Environments, and how rules and networks see them."""
