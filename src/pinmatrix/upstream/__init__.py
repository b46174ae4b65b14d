"""Facts that vary by vLLM or FlashInfer release, as data tables."""
