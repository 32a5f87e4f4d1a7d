"""The series task: a class, a number or an alarm from windows of sensor rows."""
