#!/usr/bin/env bash
# Measures the plugin beside its baselines. Use an idle machine. The suites of whole servers
# print the median of the rounds, with the lowest and the highest. The others
# print benchstat's comparisons, whose first column is the baseline. The suite overload
# runs once, and prints how many visitors each defence serves under a flood.
#
#   scripts/bench.sh                       every suite, in seven rounds
#   scripts/bench.sh lists wrk             some suites
#   GUARD_ROUNDS=15 scripts/bench.sh wrk   more rounds, for narrower intervals
#
# GUARD_CASES is a regular expression that chooses cases of such a suite, each with
# its baseline. GUARD_TURNS is how many turns of 50 ms a case has in a round, 30 by default:
#
#   GUARD_CASES='^caddy/' GUARD_TURNS=15 GUARD_ROUNDS=5 scripts/bench.sh wrk
set -euo pipefail
cd "$(dirname "$0")/.."
. ./scripts/tools.sh

suites=(chain challenge pages wrk flood features layer4 sites commands overload load_shed drop lists geo limiter store bans replay)
rounds=${GUARD_ROUNDS:-7}
results=bin/bench
mkdir -p "$results"

# once <package> <benchmarks> <flags>
once() { go test "./$1" -v -run '^$' -timeout 1h -bench "^Benchmark($2)\$" "${@:3}"; }

# Whole rounds, unlike -count, let a slow spell of the machine fall on all cases.
in_rounds() { for _ in $(seq "$rounds"); do once "$@"; done; }

# These take long to set up, so they make their rounds themselves.
own_rounds() { GUARD_ROUNDS=$rounds once "$@" | sed -E 's/#[0-9]+//'; }

measure() {
	case $1 in
	chain) own_rounds integration/load Chain -benchtime 1x -cpu 1 ;;
	challenge) own_rounds integration/load Challenge -benchtime 1x -cpu 1 ;;
	pages) own_rounds integration/load Pages -benchtime 1x ;;
	wrk) own_rounds integration/load EndToEnd -benchtime 1x ;;
	flood) own_rounds integration/load Flood -benchtime 1x ;;
	features) own_rounds integration/load Features -benchtime 1x ;;
	layer4) own_rounds integration/load Layer4 -benchtime 1x ;;
	sites) own_rounds integration/load ManySites -benchtime 1x ;;
	commands) own_rounds integration/load Commands -benchtime 1x ;;
	load_shed) own_rounds integration/load IdleLoadShed -benchtime 1x -cpu 1 ;;
	overload) once integration/load Overload -benchtime 1x ;;
	drop) own_rounds integration/load 'DropBanned|NFTables' -benchtime 1x ;;
	lists) in_rounds engine/internal/ipacl 'ListLookup|ListLoad' -benchtime 300ms ;;
	geo) in_rounds engine/internal/geo 'CountryLookup|CompileMMDB' -benchtime 300ms ;;
	limiter)
		in_rounds engine/internal/limit 'Take|Fill' -benchtime 300ms
		in_rounds engine/internal/limit TakeParallel -benchtime 300ms -cpu 1,2
		;;
	store) in_rounds engine/internal/redisstore StoreDecision -benchtime 1s ;;
	bans)
		once engine/internal/bans 'AMillionBans|AFullTable' -benchtime 300ms -count "$rounds"
		once engine/internal/crowdsec Decisions -count "$rounds"
		in_rounds engine/internal/firewall FillingTheKernel -benchtime 1x
		;;
	replay) in_rounds caddymodule ReplayLogs -benchtime 1s ;;
	esac
}

for suite in "$@"; do
	if [[ " ${suites[*]} " != *" $suite "* ]]; then
		echo "There is no suite '$suite': choose from ${suites[*]}." >&2
		exit 2
	fi
done
(($#)) || set -- "${suites[@]}"

for suite in "$@"; do
	printf '\n== %s (raw results in %s)\n' "$suite" "$results/$suite.txt"
	if ! measure "$suite" >"$results/$suite.txt"; then
		tail -n 30 "$results/$suite.txt" >&2
		exit 1
	fi
	grep -B1 -e '--- SKIP' "$results/$suite.txt" | grep '_test.go:\|testtool.go:' | sort -u || true
	grep '^|' "$results/$suite.txt" && continue
	benchstat=$(tool golang.org/x/perf/cmd/benchstat v0.0.0-20260908200009-22c9c6c9d4da)
	"$benchstat" -col /impl <(grep -E '^(goos|goarch|cpu):|^Benchmark.*/op' "$results/$suite.txt")
done
