#!/bin/sh
# usage: tests/shards.sh [--no-alone] COUNT COMMAND...
# Runs the suite that COMMAND starts as COUNT shards side by side, and then, unless told not to, the
# cases that must run alone. It reports as one run of the suite does.
set -u
alone=yes
if [ "${1:-}" = --no-alone ]; then alone= && shift; fi
count=${1:?usage: tests/shards.sh [--no-alone] COUNT COMMAND...}
shift
scratch=$(mktemp -d) || exit 2
trap 'rm -rf "$scratch"' EXIT
trap 'exit 2' HUP INT TERM
reports=$scratch/reports
mkdir "$reports" "$scratch/claims" || exit 2

# Unlike a shell's background jobs, those of xargs end when the user interrupts it.
# shellcheck disable=SC2016
seq "$count" | CLAIMS=$scratch/claims REPORTS=$reports xargs -P "$count" -I '{shard}' sh -c '
    "$@" --share "$CLAIMS" >"$REPORTS/shard-$0" 2>&1 </dev/null
    printf "\nstatus %d\n" $? >>"$REPORTS/shard-$0"' '{shard}' "$@"
if [ "$alone" ]; then
    "$@" --alone >"$reports/alone" 2>&1 </dev/null
    printf '\nstatus %d\n' $? >>"$reports/alone"
fi

# A shard that gives no totals, or ends badly with no failed case, counts as one failure.
awk '
{ sub(/\r$/, "") }
FNR == 1 { finished = failed_here = 0 }
/^[0-9]+ passed, [0-9]+ failed, [0-9]+ skipped$/ {
    passed += $1; failed += $3; skipped += $5; failed_here = $3; finished = 1
    next
}
/^status [0-9]+$/ {
    if (finished && ($2 == 0 || failed_here)) next
    name = FILENAME
    sub(/.*\//, "", name)
    print "FAIL " name " ended " (finished ? "with" : "early, with") " status " $2
    failed++
    next
}
/./ { print }
END {
    printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
    exit failed > 0
}' "$reports"/*
