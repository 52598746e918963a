"""The learning algorithms. `registry` lists them, and `settings` declares their flags."""
