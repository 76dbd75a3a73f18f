"""One module for each family of findings. Each has `find(context)`, and names its thresholds."""
