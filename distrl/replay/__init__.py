"""Everything that touches Reverb: the server, connections to it, and who may connect."""
