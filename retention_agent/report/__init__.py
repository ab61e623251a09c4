"""The commands' result classes, and their rendering as terminal text and HTML. It reads no storage."""
