"""The algorithms, one file each. `registry` lists them, and `settings` declares their flags."""
