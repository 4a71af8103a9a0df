# From the repository's root:
#   docker build -f deploy/Dockerfile -t fabriclens .
#   docker build -f deploy/Dockerfile -t fabriclens-agent --target agent .
FROM python:3.11-slim-trixie AS wheel
COPY pyproject.toml README.md LICENSE /source/
COPY fabriclens /source/fabriclens
RUN pip wheel --no-deps --wheel-dir /wheel /source
COPY constraints.txt deploy/requirements-agent.txt /wheel/

# The agent loads the node's own amdsmi, so this C library must be as new as the node's.
FROM python:3.11-slim-trixie AS base
RUN useradd --system --uid 8471 --user-group fabriclens \
    && install -d -o fabriclens -g fabriclens /var/lib/fabriclens
ENV XDG_STATE_HOME=/var/lib
ENTRYPOINT ["fabriclens"]

FROM base AS agent
# For amdsmi.
RUN apt-get update && apt-get install -y --no-install-recommends libdrm-amdgpu1 && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir -c /wheel/constraints.txt -r /wheel/requirements-agent.txt \
    && pip install --no-cache-dir --no-deps /wheel/*.whl
USER 8471
CMD ["agent"]

FROM base AS server
# For unmunge; mount the host's /run/munge to use it.
RUN apt-get update && apt-get install -y --no-install-recommends munge && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir -c /wheel/constraints.txt /wheel/*.whl
USER 8471
EXPOSE 8471
CMD ["serve"]
