# Keep this base the same as the server's: wheels and bytecode are chosen for its Python.
ARG BASE=docker.io/library/python:3.13-slim-bookworm
FROM ${BASE}

RUN apt-get update && apt-get install -y --no-install-recommends git \
 && rm -rf /var/lib/apt/lists/*
# pip is there too, for a build.sh that calls it.
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir \
      uv==0.13.15 packaging==26.4 'tomli; python_version < "3.11"'

COPY build /opt/fissile/
COPY building /opt/fissile/building
RUN python3 -m compileall -q /opt/fissile && ln -s /opt/fissile/build /usr/local/bin/build

ENV PATH=/opt/venv/bin:$PATH
ENV HOME=/tmp
USER 10001:10001
WORKDIR /tmp
