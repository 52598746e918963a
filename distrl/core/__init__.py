"""Defines the interfaces and data types that every other layer shares."""
