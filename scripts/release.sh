#!/usr/bin/env bash
# Builds a release of this checkout into dist/: an archive for each target, a
# Debian package for each Linux target, and their checksums.
#   scripts/release.sh [os/arch ...]
# It needs Go, git, GNU tar and coreutils, and zip for Windows.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "$0")/.."
. ./scripts/tools.sh

fail() { echo "$0: $*" >&2 && exit 1; }

(($#)) || set -- {linux,darwin,windows}/{amd64,arm64}
for target; do
	[[ $target =~ ^(linux|darwin|windows)/(amd64|arm64)$ ]] ||
		fail "there is no target '$target': write linux, darwin or windows, then /amd64 or /arm64"
	[[ $target != windows/* ]] || command -v zip >/dev/null || fail "the archive for $target needs zip: install it"
done
version=$(source_version) || fail "a release is named after its commit: run this in a git clone"

# With the commit's time on every file, one commit and one Go give the same bytes.
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
export SOURCE_DATE_EPOCH TZ=UTC LC_ALL=C CGO_ENABLED=0
umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/dist"

# go_for <os/arch> <build or list> <arguments> runs Go as a release does.
go_for() {
	# shellcheck disable=SC2086 # These are several flags.
	GOOS=${1%/*} GOARCH=${1#*/} go "$2" -buildvcs=false $build_flags "${@:3}"
}

# build <os/arch> <file>
build() { go_for "$1" build -ldflags "$(link_flags "$version")" -o "$2" ./cmd/caddy; }

# third_party_licenses <os/arch> prints the terms of all that is linked in. It
# fails for a module that has none, or whose terms would bind the whole binary.
third_party_licenses() {
	local -A folders
	local name root folder file found
	go_for "$1" list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}}	{{.Dir}}	{{$.Dir}}{{end}}{{end}}' ./cmd/caddy >"$work/packages"
	# A package is covered by the legal files of each folder from its own up to its module's.
	while IFS=$'\t' read -r name root folder; do
		while [[ $folder == "$root"* ]]; do
			folders[$name$'\t'$root]+=$folder$'\n'
			folder=${folder%/*}
		done
	done <"$work/packages"

	cat <<-TEXT
		The caddy binary holds the Go standard library and the modules below, unchanged,
		each under its own terms. This command fetches the source of any of them:
		go mod download <module>@<version>
	TEXT
	printf '\n======== Go %s\n\n' "$(go env GOVERSION)"
	cat "$(go env GOROOT)/LICENSE"
	while IFS=$'\t' read -r name root; do
		found=
		while read -r folder; do
			for file in "$folder"/*; do
				[[ ${file,,} =~ /((un)?licen[cs]e|copying|copyright|notice|patents)[^/]*$ && $file != *.go && -f $file ]] || continue
				found=yes
				! grep -qE '^\s*GNU (AFFERO |LESSER |LIBRARY )?GENERAL PUBLIC LICENSE' "$file" ||
					fail "$name is under a GNU licence ($file), which an Apache-2.0 binary cannot carry"
				printf '\n======== %s: %s\n\n' "$name" "${file#"$root"/}"
				cat "$file"
			done
		done < <(printf %s "${folders[$name$'\t'$root]}" | sort -u)
		[ -n "$found" ] || fail "$name has no licence file: find its terms before you ship it"
	done < <(printf '%s\n' "${!folders[@]}" | sort)
}

# generate writes the manual pages and completions, which only a binary for this machine can print.
generate() {
	local caddy=$work/caddy shell
	build "$(go env GOHOSTOS)/$(go env GOHOSTARCH)" "$caddy"
	mkdir -p "$work/generated/man"
	"$caddy" manpage --directory "$work/generated/man"
	gzip -9n "$work"/generated/man/*
	for shell in bash fish zsh; do
		"$caddy" completion $shell >"$work/generated/caddy.$shell"
	done
}

# package <arch> <the archive's folder> builds the Debian package.
package() {
	local nfpm caddy_version
	nfpm=$(tool github.com/goreleaser/nfpm/v2/cmd/nfpm v2.48.0)
	caddy_version=$(pinned github.com/caddyserver/caddy/v2)
	[ -d "$work/generated" ] || generate
	cp -R packaging "$work"
	rm -rf "$work/archive"
	mv "$2" "$work/archive"
	{
		printf 'caddy-guard is under the Apache License 2.0: see /usr/share/common-licenses/Apache-2.0.\n\n'
		cat "$work/archive/THIRD_PARTY_LICENSES.txt"
	} >"$work/generated/copyright"
	set_times "$work/packaging" "$work/generated"
	(cd "$work" && GUARD_ARCH=$1 GUARD_VERSION=${version#v} GUARD_CADDY_VERSION=${caddy_version#v} \
		GUARD_MAINTAINER=${GUARD_MAINTAINER:-Unset Maintainer <unset@localhost>} \
		"$nfpm" package --config packaging/nfpm.yaml --target "dist/caddy-guard_${version#v}_$1.deb" >/dev/null)
}

set_times() { find "$@" -exec touch --date "@$SOURCE_DATE_EPOCH" {} +; }

for target; do
	os=${target%/*} arch=${target#*/}
	name=caddy-guard_${version#v}_${os}_$arch
	echo "== $name"
	mkdir "$work/$name"
	build "$target" "$work/$name/caddy$(GOOS=$os go env GOEXE)"
	git ls-files -z LICENSE README.md CHANGELOG.md CONTRIBUTING.md docs examples | xargs -0 cp --parents --target-directory "$work/$name"
	third_party_licenses "$target" >"$work/$name/THIRD_PARTY_LICENSES.txt"
	[ "$os" != linux ] || install -D --mode 0644 --target-directory "$work/$name/systemd" packaging/*.service
	chmod -R u=rwX,go=rX "$work/$name"
	set_times "$work/$name"
	if [ "$os" = windows ]; then
		(cd "$work" && find "$name" | sort | zip -qX -@ "dist/$name.zip")
	else
		tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner -c "$name" | gzip -n >"$work/dist/$name.tar.gz"
	fi
	[ "$os" != linux ] || package "$arch" "$work/$name"
	rm -rf "${work:?}/$name"
done

(cd "$work/dist" && sha256sum caddy-guard_* >SHA256SUMS)
rm -rf dist
mv "$work/dist" dist
ls -lh dist
