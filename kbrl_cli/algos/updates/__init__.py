"""Each family's update as a pure torch function, which runs compiled or as it is."""
