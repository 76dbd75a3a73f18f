"""What models were offered and what they chose: the views `tools` and `compare`."""
