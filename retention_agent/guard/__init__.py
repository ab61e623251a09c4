"""The reserve, the evaluation models and the bounds on loss."""
