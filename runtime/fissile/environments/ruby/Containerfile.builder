# Keep this base the same as the server's: native extensions are built for its Ruby.
ARG BASE=docker.io/library/debian:bookworm-slim
FROM ${BASE}

RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates g++ git make ruby ruby-bundler ruby-dev \
 && rm -rf /var/lib/apt/lists/*

COPY build /usr/local/bin/build

ENV HOME=/tmp
USER 10001:10001
WORKDIR /tmp
