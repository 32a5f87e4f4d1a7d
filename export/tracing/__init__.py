"""Records what a graph computes as a list of plain operators, backward pass included."""
