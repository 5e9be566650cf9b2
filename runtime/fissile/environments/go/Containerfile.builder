# Keep this base the same as the server's, to the patch release: a plugin opens under no other Go.
ARG BASE=docker.io/library/golang:1.26.8-bookworm
FROM ${BASE}

RUN command -v go || (apt-get update && apt-get install -y --no-install-recommends gcc git golang-go libc6-dev \
 && rm -rf /var/lib/apt/lists/*)

COPY build /usr/local/bin/build

ENV GOPATH=/tmp/go
ENV HOME=/tmp
USER 10001:10001
WORKDIR /tmp
