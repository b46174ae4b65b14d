"""The static site: one page that loads nothing from outside."""
