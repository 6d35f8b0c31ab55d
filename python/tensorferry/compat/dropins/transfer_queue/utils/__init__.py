"""Helpers that programs import by their full path."""
