"""Decides what a run will do, and changes no data. `planning.make_plan` lists the stages."""
