"""Delivers rounds of experience to the learner, from actors or from another source."""
