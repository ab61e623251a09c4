"""Apply, restore, verify and tier moves: the only code that changes data."""
