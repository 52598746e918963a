"""Loads, adapts and checks environments. All use of gymnasium and MuJoCo is in this package."""
