"""The program that runs Reverb's server, and the versions that it runs on.

It runs in an environment of its own, where distrl is not installed. So these files keep to
Python 3.11 and import only the standard library and each other.
"""
