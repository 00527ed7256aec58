#!/bin/sh
# usage: tools/figures.sh REPORT FOLDER [ROWS]
# From REPORT, the output of `make bench`, draws FOLDER/bench.svg and fills in the marked parts of
# FOLDER/performance.md. ROWS says what to compare; see figures/rows.txt, which is the default.
set -eu
report=${1:?usage: tools/figures.sh REPORT FOLDER [ROWS]}
folder=${2:?usage: tools/figures.sh REPORT FOLDER [ROWS]}
steps=$(dirname "$0")/figures
rows=${3:-$steps/rows.txt}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export LC_ALL=C

awk -f "$steps/parse.awk" "$report" >"$work/measurements"
awk -f "$steps/choose.awk" "$work/measurements" "$rows" >"$work/comparisons"
awk -f "$steps/ratio.awk" -f "$steps/table.awk" "$work/comparisons" >"$work/table"
awk -f "$steps/missed.awk" "$work/measurements" >"$work/missed"
machine=$(sed -n 1p "$report")
echo "The figures are from [one run](bench.txt) of \`make bench\`: $machine." >"$work/machine"
MACHINE=$machine awk -f "$steps/ratio.awk" -f "$steps/chart.awk" "$work/comparisons" >"$work/bench.svg"
PARTS=$work awk -f "$steps/fill_in.awk" "$folder/performance.md" >"$work/performance.md"

# Nothing is replaced until every step has succeeded.
cp "$work/bench.svg" "$work/performance.md" "$folder"
