"""The base of a task whose records are examples: named arrays of fixed shapes."""
