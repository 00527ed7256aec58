# usage: awk -f tools/chart.awk BENCH_OUTPUT >CHART.svg
# Draws how many times as fast the library is in each timed row of `make bench`, on a log scale.
# Indented rows and the sweeps over core counts are left out.

function x_of(ratio) {
    return ORIGIN + DECADE * log(ratio) / log(10)
}

function text(x, y, anchor, words) {
    gsub(/&/, "\\&amp;", words)
    gsub(/</, "\\&lt;", words)
    printf "<text x=\"%.0f\" y=\"%d\" text-anchor=\"%s\">%s</text>\n", x, y, anchor, words
}

BEGIN { ORIGIN = 520; DECADE = 100; ROW = 20; TOP = 50; WIDTH = 1020 }

NR == 1 { machine = $0 }

/^[A-Z]/ && !/ cores, / && match($0, /[0-9.]+x (faster|as long)/) {
    ratio = substr($0, RSTART) + 0
    ratios[++rows] = $0 ~ /x as long/ ? 1 / ratio : ratio
    names[rows] = substr($0, 1, RSTART - 1)
    sub(/ +[0-9]+ +[0-9]+ *$/, "", names[rows])
}

END {
    bottom = TOP + ROW * rows
    printf "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\"", WIDTH, bottom + 30
    print " font-family=\"sans-serif\" font-size=\"12\">"
    print "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>"
    text(WIDTH / 2, 24, "middle", "Times as fast as the driver by hand, or as the peer that is named: " machine)
    for (ratio = 1; ratio <= 10000; ratio *= 10) {
        printf "<path d=\"M%.0f %dV%d\" stroke=\"#ccc\"/>\n", x_of(ratio), TOP - 4, bottom
        text(x_of(ratio), bottom + 16, "middle", ratio)
    }
    for (i = 1; i <= rows; i++) {
        y = TOP + ROW * (i - 1)
        end = x_of(ratios[i])
        text(ORIGIN - 164, y + 12, "end", names[i])
        printf "<path d=\"M%d %dH%.1f\" stroke=\"%s\" stroke-width=\"13\"/>\n", ORIGIN, y + 8, end,
            ratios[i] < 1 ? "#c96" : "#379"
        text((end > ORIGIN ? end : ORIGIN) + 5, y + 12, "start",
            sprintf(ratios[i] < 10 ? "%.2f" : "%.0f", ratios[i]))
    }
    print "</svg>"
}
