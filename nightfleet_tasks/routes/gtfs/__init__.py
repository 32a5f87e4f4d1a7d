"""A GTFS feed as a network: its files, its stops, its trips, and the graph of one day."""
