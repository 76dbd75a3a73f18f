"""Declares the record with each of its fields, and the formats that writers and readers share."""
