"""`kbrl distill`: from a trained network to rules."""
