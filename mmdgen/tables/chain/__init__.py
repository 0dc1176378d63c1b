"""The chain: a generator that makes a row one column at a time, each from weighted particles."""
