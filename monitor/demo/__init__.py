"""Generated scenarios: a checkout service and a fraud model, what went wrong, and the monitors."""
