"""The commands that inspect rules and agents: init, check, explain and play."""
