"""Pictures, mattes and view sets on disk."""
