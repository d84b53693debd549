"""Looking at a job's views and mending them, and mending a cut-out."""
