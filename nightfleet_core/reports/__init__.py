"""Self-contained HTML reports, drawn with nothing that a device lacks."""
