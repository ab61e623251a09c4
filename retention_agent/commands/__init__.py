"""Computes each command's result, which `report` renders. Changes to data are left to the engine."""
