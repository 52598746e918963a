"""The Reverb server, connections to it and their access control, and the learner's row store."""
