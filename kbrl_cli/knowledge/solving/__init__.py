"""From a `Program` to decisions: translation to clingo, grounding, and the cache of answers."""
