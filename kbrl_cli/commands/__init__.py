"""The command line: read arguments, call a function, print."""
