"""The benchmark of advice that may be wrong: its runs, and what they come to."""
