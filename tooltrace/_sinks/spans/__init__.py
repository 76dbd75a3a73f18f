"""Turns calls into OpenTelemetry spans. Only `providers` loads without OpenTelemetry."""
