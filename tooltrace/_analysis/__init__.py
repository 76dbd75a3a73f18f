"""Figures and findings, computed the same way from any store."""
