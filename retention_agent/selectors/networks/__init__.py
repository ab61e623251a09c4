"""The small torch networks behind the neural selectors."""
