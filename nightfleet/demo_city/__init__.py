"""`nightfleet demo city`: a synthetic city, its fleet, and the picture of a route through it."""
