"""One cell's work: build it, run the checks that it still needs, and store what was seen."""
