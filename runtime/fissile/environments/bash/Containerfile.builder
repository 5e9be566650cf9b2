# Keep this base the same as the server's: programs are linked against its libraries.
ARG BASE=docker.io/library/python:3.13-slim-bookworm
FROM ${BASE}

RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl gcc git jq libc6-dev make unzip \
 && rm -rf /var/lib/apt/lists/*

COPY build /usr/local/bin/build

ENV HOME=/tmp
USER 10001:10001
WORKDIR /tmp
