"""The program that runs Reverb's server in a separate environment, and its pinned versions."""
