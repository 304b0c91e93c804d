"""The rule language: from text to what the rules say in a state."""
