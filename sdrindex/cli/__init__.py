"""The command line, which parses options, calls `Index` and prints the results."""
