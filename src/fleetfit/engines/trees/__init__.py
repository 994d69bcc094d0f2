"""Decision trees as plain arrays, and a compiled way through them."""
