"""The learners: SB3 algorithms with one compiled update each."""
