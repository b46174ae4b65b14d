services:
  vllm:
    image: vllm/vllm-openai:v0.26.0
    volumes: ["./qwen3-next:/model"]
    environment: [HF_TOKEN]
    command: /model --served-model-name chat --moe-backend triton --gdn-prefill-backend triton
