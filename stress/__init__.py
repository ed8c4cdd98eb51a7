"""Thousands of hard random problems, each judged by code that shares nothing with the library."""
