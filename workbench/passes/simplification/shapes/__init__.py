"""The parts of shape inference: what is known of values, the rules of ops, and the walk that applies them."""
