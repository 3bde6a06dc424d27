"""Formats whose types are judged from how their values are spelled: CSV, JSON and Excel."""
