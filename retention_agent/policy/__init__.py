"""YAML policies as typed, frozen values."""
