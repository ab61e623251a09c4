"""What the commands do with a workspace. Those that change data hand it to the engine."""
