# Keep this base and the extensions the same as the server's: Composer checks packages against them.
ARG BASE=docker.io/library/debian:bookworm-slim
FROM ${BASE}

RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates composer git unzip \
    php-bcmath php-cli php-curl php-gd php-intl php-mbstring php-mysql php-pgsql php-xml php-zip \
 && rm -rf /var/lib/apt/lists/*

COPY build /usr/local/bin/build

ENV HOME=/tmp
USER 10001:10001
WORKDIR /tmp
