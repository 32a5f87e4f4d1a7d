"""What `simulate` and `demo` need: all records at once, their test and its report."""
