#!/bin/sh
# The chart and the tables of docs/performance.md are those of docs/bench.txt, and tools/figures.sh
# makes the right ones from a small report.
. tests/checks/lib/check.sh

figures_are_current() {
    mkdir "$scratch/docs" && cp docs/performance.md "$scratch/docs" &&
        sh tools/figures.sh docs/bench.txt "$scratch/docs" &&
        diff docs/performance.md "$scratch/docs/performance.md" &&
        cmp docs/bench.svg "$scratch/docs/bench.svg"
}
check 'the figures are current; make figures renews them' figures_are_current

# The third peer has the least time, but only because the machine was quicker just then.
cat >"$scratch/report" <<'END'
A machine & its driver
Copy, against the slow one          100     9000    90.00x faster
Copy, against the quick one        2000    20000    10.00x faster  at least 5: met
  against the link                 2000     1500     0.75x faster  at least 0.8: MISSED
Copy, against the third              50     1000    20.00x faster
Launch                          5000000   500000   10.000x as long
Memory                                               2.50 MiB  at most 2: MISSED
declarations: 30 ms more than a bare file; at most 25 ms: MISSED
END
cat >"$scratch/rows" <<'END'
Copying
    peer  Copy, against the slow one
    peer  Copy, against the quick one
    peer  Copy, against the third
    limit Copy, .*: against the link
Launching
    peer  Launch = driver
END
page=$scratch/performance.md chart=$scratch/bench.svg
printf '%s\n' before '<!--table-->' stale '<!--/table-->' '<!--missed-->' '<!--/missed-->' after >"$page"

make_figures() {
    sh tools/figures.sh "$1" "$scratch" "$scratch/rows"
}

has_lines() {
    for line; do grep -Fx -e "$line" "$page" || return; done
}

only_the_marked_parts_are_replaced() {
    has_lines before after && ! has_lines stale
}

check 'a small report is accepted' make_figures "$scratch/report"
check 'only the marked parts are replaced' only_the_marked_parts_are_replaced
check 'the fastest peer is chosen' has_lines '|Copying|quick one|2.00 µs|20.0 µs|10|75% of link|'
check 'a loss is in the table' has_lines '|Launching|driver|5.00 ms|500 µs|0.10||'
check 'the missed targets are listed' has_lines \
    '|Copy, against the quick one: against the link|0.75× as fast|≥0.8|' '|Memory|2.50 MiB|≤2|' \
    '|declarations: 30 ms more than a bare file||≤25 ms|' 'The other 1 targets are met.'

# A ratio of 1 is at 560, and a decade is 150 wide.
check 'a win is drawn to the right, in blue' grep 'M560 58H710.0" stroke="#379"' "$chart"
check 'a loss is drawn to the left, in orange' grep 'M560 78H410.0" stroke="#d73"' "$chart"
check "the chart's words are escaped" grep 'A machine &amp; its driver' "$chart"

grep -v 'the third' "$scratch/report" >"$scratch/partial"
check 'a report that lacks a peer is refused' prints 1 'against the third' make_figures "$scratch/partial"
echo '<!--table-->' >"$page"
check 'a page that lacks a marker is refused' prints 1 'not finished' make_figures "$scratch/report"
finish
