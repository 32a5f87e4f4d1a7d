"""The way to the coordinator: joining, renewing, and sealed packets over MQTT."""
