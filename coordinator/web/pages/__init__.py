"""The dashboard's pages. They are drawn here, and work without scripts."""
