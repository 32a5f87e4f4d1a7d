"""How devices learn together. No method knows a task, a driver or a transport."""
