"""The base of a user's own task: predict one column of a table from others."""
