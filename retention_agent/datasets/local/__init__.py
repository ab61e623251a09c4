"""Plain files in a folder."""
