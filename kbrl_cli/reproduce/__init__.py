"""The papers' experiments: run as sweeps, and set beside the papers' figures and claims."""
