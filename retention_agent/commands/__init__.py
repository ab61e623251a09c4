"""Looking at data and history without changing either: init, compare, explain and query."""
