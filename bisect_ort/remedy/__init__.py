"""Ways to make the whole model pass, and the one check that each must get through."""
