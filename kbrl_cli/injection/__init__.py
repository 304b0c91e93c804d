"""How what the rules say changes what an agent does."""
