# From the repository's root: docker build -f docker/Dockerfile --target cpu -t nearvote .
FROM python:3.15-slim AS base
RUN useradd --uid 10001 --home-dir /data nearvote && install -d -o nearvote -m 700 /data
# Kernels are compiled for the machine that runs them, and kept beside the data.
ENV NEARVOTE_HOST=0.0.0.0 NUMBA_CACHE_DIR=/data/cache/numba CUPY_CACHE_DIR=/data/cache/cupy
WORKDIR /data
VOLUME /data
EXPOSE 50051
HEALTHCHECK --interval=15s --timeout=10s --start-period=5m CMD ["nearvote", "health"]
# It refuses to start until it is given API keys or a client CA.
ENTRYPOINT ["nearvote"]
CMD ["serve"]

# CuPy's wheels bring the CUDA libraries, and the NVIDIA container toolkit brings the driver.
FROM base AS cuda
ARG CUDA=12
RUN --mount=target=/source pip install --no-cache-dir "/source[cuda${CUDA},cluster]"
ENV NEARVOTE_BACKEND=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001

FROM base AS cpu
RUN --mount=target=/source pip install --no-cache-dir "/source[cluster]"
USER 10001
