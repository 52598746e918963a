"""The program that runs Reverb's server in a separate virtualenv, and its pinned versions."""
