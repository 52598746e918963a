"""Policies, and their export as SavedModels."""
