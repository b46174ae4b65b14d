# vllm0.35.0-fi0.7.2.post1 for sm100, written by pinmatrix. `pinmatrix build` writes the files that it names.
# The base is unresolved: its digest is recorded when it is first pulled.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04

USER root
COPY uv /opt/uv/
ENV PATH=/opt/uv:$PATH UV_LINK_MODE=copy UV_COMPILE_BYTECODE=1 UV_PYTHON_INSTALL_DIR=/opt/python

# uv takes this Python from the base, or fetches it if the base has none.
RUN --mount=type=cache,target=/root/.cache/uv --mount=type=secret,id=index --mount=type=secret,id=ca \
    if [ -f /run/secrets/index ]; then . /run/secrets/index; fi && \
    uv venv --python 3.12 /opt/cell && uv venv --python 3.12 /opt/lm-eval

# The lock, in layers from the most widely shared to the least.
COPY torch.txt /opt/locks/
RUN --mount=type=cache,target=/root/.cache/uv --mount=type=secret,id=index --mount=type=secret,id=ca \
    if [ -f /run/secrets/index ]; then . /run/secrets/index; fi && \
    uv pip install --python /opt/cell --no-deps --require-hashes -r /opt/locks/torch.txt

COPY lm-eval.txt /opt/locks/
RUN --mount=type=cache,target=/root/.cache/uv --mount=type=secret,id=index --mount=type=secret,id=ca \
    if [ -f /run/secrets/index ]; then . /run/secrets/index; fi && \
    uv pip install --python /opt/lm-eval --no-deps --require-hashes -r /opt/locks/lm-eval.txt

COPY packages.txt /opt/locks/
RUN --mount=type=cache,target=/root/.cache/uv --mount=type=secret,id=index --mount=type=secret,id=ca \
    if [ -f /run/secrets/index ]; then . /run/secrets/index; fi && \
    uv pip install --python /opt/cell --no-deps --require-hashes -r /opt/locks/packages.txt

COPY companions.txt /opt/locks/
RUN --mount=type=cache,target=/root/.cache/uv --mount=type=secret,id=index --mount=type=secret,id=ca \
    if [ -f /run/secrets/index ]; then . /run/secrets/index; fi && \
    uv pip install --python /opt/cell --no-deps --require-hashes -r /opt/locks/companions.txt

COPY flashinfer.txt /opt/locks/
RUN --mount=type=cache,target=/root/.cache/uv --mount=type=secret,id=index --mount=type=secret,id=ca \
    if [ -f /run/secrets/index ]; then . /run/secrets/index; fi && \
    uv pip install --python /opt/cell --no-deps --require-hashes -r /opt/locks/flashinfer.txt

# All that depends on the arch.
ENV PATH=/opt/cell/bin:$PATH FLASHINFER_CUDA_ARCH_LIST=10.0a
COPY kernels/ /opt/cell/lib/python3.12/site-packages/flashinfer/data/aot/
LABEL pinmatrix.lock=b3cf171ec5ddc16e
ENTRYPOINT []
CMD ["bash"]
