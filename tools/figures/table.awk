# Prints the comparisons of choose.awk as a table in Markdown. It needs ratio.awk.

function time_in_words(nanoseconds,    units, unit, time) {
    split("ns µs ms s", units, " ")
    time = nanoseconds + 0
    for (unit = 1; time >= 999.5 && unit < 4; unit++) time /= 1000
    return sprintf(unit == 1 || time >= 99.95 ? "%.0f" : time >= 9.995 ? "%.1f" : "%.2f", time) " " units[unit]
}

BEGIN {
    FS = "\t"
    print "|Work|Fastest peer|Ours|Theirs|Times as fast|Limit|"
    print "|---|---|--:|--:|--:|---|"
}

{
    limit = $6 == "" ? "" : sprintf("%.0f%% of %s", 100 * $7, $6)
    printf "|%s|%s|%s|%s|%s|%s|\n", $1, $2, time_in_words($3), time_in_words($4), ratio_in_words($5), limit
}
