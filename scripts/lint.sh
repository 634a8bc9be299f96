#!/usr/bin/env bash
# Lints the Go, JavaScript, Lua and shell, or those of them that are named:
#   scripts/lint.sh [go] [js] [lua] [shell]
set -euo pipefail
cd "$(dirname "$0")/.."
. ./scripts/tools.sh

# sources <pattern> prints the project's files of that name.
sources() { find . \( -name .tools -o -name .git \) -prune -o -type f -name "$1" -print; }

lint_go() {
	local linter
	linter=$(tool github.com/golangci/golangci-lint/v2/cmd/golangci-lint v2.15.0) && "$linter" run ./...
}

# ESLint is installed under .tools, because Go would find packages in node_modules.
lint_js() {
	local home=.tools/eslint
	mkdir -p $home
	cp scripts/eslint/* $home
	if ! cmp -s $home/package-lock.json $home/installed.json; then
		npm ci --prefix $home --ignore-scripts --no-audit --no-fund && cp $home/package-lock.json $home/installed.json || return
	fi
	sources '*.js' | xargs $home/node_modules/.bin/eslint --config $home/eslint.config.mjs --max-warnings 0
}

# The Lua files share their locals, so they are joined as script.go joins them.
# Each line of the result is printed after its place and a tab.
joined_lua() {
	local folder=engine/internal/redisstore/lua
	awk -v folder=$folder '
		$1 != "--include" { print FILENAME ":" FNR "\t" $0; next }
		{ path = folder "/" $2; for (number = 1; (getline line < path) > 0; number++) print path ":" number "\t" line; close(path) }' $folder/script.lua
}

lint_lua() {
	local joined
	joined=$(joined_lua) || return
	cut -f 2- <<<"$joined" | luacheck --formatter plain --codes - |
		awk -F : 'NR == FNR { place[NR] = $0; next } { sub(/^[^:]*:[0-9]+/, place[$2]); print }' <(cut -f 1 <<<"$joined") -
}

lint_shell() { sources '*.sh' | xargs shellcheck --external-sources .ci/run; }

(($#)) || set -- shell lua js go
failed=()
for language; do
	case $language in
	go) lint_go ;;
	js) lint_js ;;
	lua) lint_lua ;;
	shell) lint_shell ;;
	*) echo "there is no linter for '$language': use go, js, lua or shell" >&2 && false ;;
	esac || failed+=("$language")
done
if ((${#failed[@]})); then
	echo "lint failed: ${failed[*]}" >&2
	exit 1
fi
