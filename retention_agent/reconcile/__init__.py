"""Recognising thinned files by their rows after owners have edited, re-saved, re-synced or compacted them."""
