"""Formats whose types are inferred from how their values are spelled: CSV, JSON and Excel."""
