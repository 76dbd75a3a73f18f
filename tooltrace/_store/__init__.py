"""Where recorded calls are kept and queried."""
