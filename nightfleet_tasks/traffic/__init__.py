"""Traffic: the flow at stations that belong to different owners."""
