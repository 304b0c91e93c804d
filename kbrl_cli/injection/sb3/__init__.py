"""The wrapper and the callback, which bring rules to a Stable-Baselines3 learner."""
