"""What a rule file may cost. docs/rules.md lists these."""

FILE_BYTES = 1_000_000
TOKENS = 200_000
NESTING = 100
"""Levels of an expression, counting those of any definition that is used above its own line."""
MEMBERS = 50_000
"""Numbers, fluents and actions, once every `for` is expanded."""
OPERATIONS = 300_000
"""Parts of expressions, once every `for` is expanded."""
INTEGER = 2**31 - 1
"""The largest argument. Beyond it clingo's integers wrap."""
GROUNDING_SECONDS = 5
GROUNDING_BYTES = 2**30
CONFLICTS = 100_000
SOLVING_SECONDS = 5
CACHE_BYTES = 32 * 2**20
