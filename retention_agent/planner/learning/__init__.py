"""The learned steps and the guard, on a sample in memory: `learn.learn` is the way in."""
