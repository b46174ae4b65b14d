"""Runs inside a cell, on the standard library alone: job.json in, result.json out."""
