"""Tables and pages made from verdicts."""
