"""Jobs as an operator adds, schedules and follows them."""
