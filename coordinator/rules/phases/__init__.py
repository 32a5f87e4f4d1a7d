"""The phases of a night. Each owns its orders, its quorum, its deadline and its retries."""
