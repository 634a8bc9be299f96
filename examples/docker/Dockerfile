# From the root of the checkout:
#   docker build -f examples/docker/Dockerfile -t caddy-guard .
#   docker run --rm -p 8080:8080 caddy-guard
#
# The test suite validates the Caddyfile. It does not build this image.
ARG CADDY=2.11.9

FROM caddy:${CADDY}-builder AS builder
COPY . /src
RUN xcaddy build --output /usr/bin/caddy \
	--with github.com/mholt/caddy-l4@v0.1.2 \
	--with github.com/caddyguard/caddy-guard@v0.0.0=/src

FROM caddy:${CADDY}
COPY --from=builder /usr/bin/caddy /usr/bin/caddy
COPY examples/docker/Caddyfile /etc/caddy/Caddyfile
