"""The command line, the demo and simulations."""
