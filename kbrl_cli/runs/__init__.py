"""One run: its settings, training, evaluation and folder."""
