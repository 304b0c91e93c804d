"""Settings, single runs, evaluation, checkpoints and sweeps."""
