"""From a device's records to a night's examples."""
