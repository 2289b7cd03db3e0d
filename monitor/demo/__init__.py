"""A generated scenario: a checkout service's traffic, what went wrong in it, and its monitor."""
