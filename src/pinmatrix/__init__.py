"""Which vLLM works with which FlashInfer on which GPU, and are the answers still right?"""
