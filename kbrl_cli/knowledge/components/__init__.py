"""Actions with components: their spaces, conditions on `act`, and what those allow and advise."""
