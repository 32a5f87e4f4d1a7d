"""Questions by day, their answers, and the device's own page."""
