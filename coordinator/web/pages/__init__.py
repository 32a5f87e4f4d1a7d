"""The dashboard's routes. Each page gathers its values here, and has its markup in `templates/`."""
