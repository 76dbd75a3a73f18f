"""The record, each field declared once, and the formats that writers and readers share."""
