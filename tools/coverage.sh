#!/bin/sh
# usage: tools/coverage.sh BUILD
# Runs the suite on the simulated driver under gcov, and fails if it reaches too few lines of src/.
# `make coverage` builds what it needs. CC must be GCC, and GCOV names the gcov that goes with it.
# shellcheck disable=SC2086
set -eu
least=90
build=${1:?usage: tools/coverage.sh BUILD}/coverage
cd "$(dirname "$0")/.."
: "${GCOV:=gcov}"

rm -f "$build"/*.gcda
status=0 started=$(date +%s)
LD_LIBRARY_PATH=$(cd "$1/sim" && pwd)${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    sh tests/shards.sh "${JOBS:-$(nproc)}" "$build/tests" ${ONLY:-} >"$build/suite.txt" || status=$?
LABEL=suite STATUS=$status SECONDS_TAKEN=$(($(date +%s) - started)) TOTALS=/dev/null \
    awk -f tests/checks/lib/summary.awk "$build/suite.txt"
$GCOV --stdout "$build/implementation.o" >"$build/lines.txt"

layers=$(sed -n 's|^#include "\(.*\)/.*\.c"|\1|p' src/cuda_core.in | uniq | tr '\n' ' ')

# Each line is "RUNS:NUMBER:TEXT", where RUNS is - for no code and ##### for never.
awk -F : -v least=$least -v layers="$layers" '
function row(name) {
    return sprintf("%-28s %6d %6d %6.1f%%", name, missed[name], lines[name],
                   100 - 100 * missed[name] / lines[name])
}

function tally(name) {
    lines[name]++
    missed[name] += $1 ~ /#/
}

$2 == 0 && $3 == "Source" {
    file = $4
    while (sub(/[a-z_0-9]+\/\.\.\//, "", file)) continue
    split(file, part, "/")
}

file ~ /^src\// && $1 ~ /[0-9#]/ {
    tally(file)
    tally(part[2])
    tally("all")
}

END {
    if (!lines["all"]) {
        print "FAIL gcov counted no line of src/"
        exit 1
    }
    printf "\n%-28s %6s %6s %7s\n", "layer", "missed", "lines", "run"
    count = split(layers, layer, " ")
    for (i = 1; i <= count; i++) if (layer[i] in lines) print row(layer[i])
    print row("all") "\n\nfiles with most lines missed"
    fflush()
    worst = "sort -k 2,2nr -k 1,1 | head -n 10"
    for (name in lines) if (name ~ /\//) print row(name) | worst
    close(worst)
    if (100 * missed["all"] <= (100 - least) * lines["all"]) exit
    print "FAIL the suite runs less than " least "% of the lines"
    exit 1
}' "$build/lines.txt" || status=1
echo "The lines that never ran are marked ##### in $build/lines.txt"
exit $status
