"""Code that several selectors share. Nothing here is a selector that a policy can name."""
