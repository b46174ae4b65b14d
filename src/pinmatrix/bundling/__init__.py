"""Packs what an offline GPU host needs."""
