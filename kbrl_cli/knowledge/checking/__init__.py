"""From a syntax tree to a `Program`: names resolved, mistakes found, expressions turned into Python."""
