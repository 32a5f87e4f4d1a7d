"""What keeps a device's update from the coordinator, and a resident from the weights."""
