"""How a job is isolated."""
