"""Turns stored observations into verdicts. Needs no GPU and no network."""
