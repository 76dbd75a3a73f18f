"""One module for each family of findings. Each has `find(survey)`, and names its thresholds."""
