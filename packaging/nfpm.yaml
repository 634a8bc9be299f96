# The Debian package. scripts/release.sh fills in the variables, and runs nfpm in
# a folder that holds this one, an unpacked archive and the generated files.
name: caddy-guard
arch: ${GUARD_ARCH}
version: ${GUARD_VERSION}
version_schema: none
section: httpd
priority: optional
maintainer: ${GUARD_MAINTAINER}
license: Apache-2.0
umask: 0o022
description: |
  Caddy web server with access lists, location rules and rate limits
  A standard Caddy with the caddy-guard and caddy-l4 plugins. It takes the
  place of the caddy package, and keeps its Caddyfile and certificates.
provides:
  - caddy (= ${GUARD_CADDY_VERSION})
  - httpd
conflicts: [caddy]
replaces: [caddy]
depends: [ca-certificates, init-system-helpers, passwd]
recommends: [media-types]
suggests: [libnss3-tools]
scripts:
  preinstall: packaging/preinst.sh
  postinstall: packaging/postinst.sh
  preremove: packaging/prerm.sh
  postremove: packaging/postrm.sh
contents:
  - { src: archive/caddy, dst: /usr/bin/caddy }
  - { src: packaging/Caddyfile, dst: /etc/caddy/Caddyfile, type: config }
  - { src: packaging/*.service, dst: /lib/systemd/system/ }
  - { src: packaging/index.html, dst: /usr/share/caddy/index.html }
  - { src: generated/caddy.bash, dst: /usr/share/bash-completion/completions/caddy }
  - { src: generated/caddy.fish, dst: /usr/share/fish/vendor_completions.d/caddy.fish }
  - { src: generated/caddy.zsh, dst: /usr/share/zsh/vendor-completions/_caddy }
  - { src: generated/man/*, dst: /usr/share/man/man8/ }
  - { src: generated/copyright, dst: /usr/share/doc/caddy-guard/copyright }
  - { src: archive/LICENSE, dst: /usr/share/doc/caddy-guard/LICENSE }
  - { src: archive/README.md, dst: /usr/share/doc/caddy-guard/README.md }
  - { src: archive/CHANGELOG.md, dst: /usr/share/doc/caddy-guard/CHANGELOG.md }
  - { src: archive/CONTRIBUTING.md, dst: /usr/share/doc/caddy-guard/CONTRIBUTING.md }
  - { src: archive/docs, dst: /usr/share/doc/caddy-guard/docs, type: tree }
  - { src: archive/examples, dst: /usr/share/doc/caddy-guard/examples, type: tree }
