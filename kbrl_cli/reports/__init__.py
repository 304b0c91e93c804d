"""Statistics, tables, plots and pages, from saved CSV files alone."""
