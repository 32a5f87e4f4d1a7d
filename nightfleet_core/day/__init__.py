"""What a device keeps of its days, beside a task's records: its scorecard and its alarms."""
