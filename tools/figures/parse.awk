# Turns the output of `make bench` into one line for each measurement, with tabs between the fields:
#   label, our ns, their ns, times as fast, the figure in words, the target, "met" or "MISSED"
# Fields that do not apply are empty. An indented row is labelled "THE ROW ABOVE IT: ITS OWN LABEL".

function trimmed(words) {
    gsub(/^ +|[ ;]+$/, "", words)
    return words
}

# Each of these takes its part off the end of `rest`.
function take_target(    parts) {
    target = verdict = ""
    if (!match(rest, /at (least|most) [0-9.]+[ a-z]*: (met|MISSED)$/)) return
    split(substr(rest, RSTART), parts, ": ")
    target = parts[1]
    verdict = parts[2]
    rest = trimmed(substr(rest, 1, RSTART - 1))
}

function take_times(    parts) {
    ours = theirs = speedup = figure = ""
    if (!match(rest, / [0-9]+ +[0-9]+ +[0-9.]+x (faster|as long)$/)) return 0
    split(substr(rest, RSTART), parts, " ")
    ours = parts[1]
    theirs = parts[2]
    sub(/x$/, "", parts[3])
    speedup = parts[4] == "faster" ? parts[3] : 1 / parts[3]
    figure = parts[3] (parts[4] == "faster" ? "× as fast" : "× as long")
    rest = substr(rest, 1, RSTART)
    return 1
}

function take_amount() {
    if (!match(rest, /  [0-9]+\.[0-9]+ [A-Za-z ]+$/)) return
    figure = trimmed(substr(rest, RSTART))
    rest = substr(rest, 1, RSTART)
}

BEGIN { OFS = "\t" }

{
    rest = $0
    take_target()
    if (!take_times()) take_amount()
    label = trimmed(rest)
    if (/^ /) {
        label = heading ": " label
    } else {
        heading = label
        # The rows under a mean are not means themselves.
        sub(/: (geometric mean|mean of [0-9]+)$/, "", heading)
    }
    if (figure != "" || verdict != "") print label, ours, theirs, speedup, figure, target, verdict
}
