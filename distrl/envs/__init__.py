"""Everything that touches gymnasium or MuJoCo."""
