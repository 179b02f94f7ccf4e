"""What code changes in the workspace: checkpoints for undo, and the watch on protected files."""
