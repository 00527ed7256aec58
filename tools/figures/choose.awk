# usage: awk -f choose.awk MEASUREMENTS ROWS
# Prints one comparison for each work in ROWS, with tabs between the fields:
#   work, fastest peer, our ns, their ns, times as fast, limit, our share of the limit's speed
# The peers were timed at different moments, each in turns with the library. So the fastest is the
# one with the lowest ratio, and not the one with the least time.

# A peer that is missing may be the fastest, so there are no figures without it.
function find(pattern,    i) {
    for (i = 1; i <= count; i++)
        if (labels[i] ~ ("^" pattern "$")) return i
    print "the report has no timed row that matches: " pattern >"/dev/stderr"
    has_failed = 1
    return 0
}

function peer_named_in(label) {
    sub(/.*against (the )?/, "", label)
    sub(/:.*/, "", label)
    return label
}

function print_work() {
    if (work != "") print work, peer, ours[best], theirs[best], speedups[best], limit, share
    best = 0
    peer = limit = share = ""
}

BEGIN { FS = OFS = "\t" }

FILENAME == ARGV[1] {
    if ($4 == "") next
    labels[++count] = $1
    ours[count] = $2
    theirs[count] = $3
    speedups[count] = $4 + 0
    next
}

/^(#|$)/ { next }

/^[^ ]/ {
    print_work()
    work = $0
    next
}

{
    line = $0
    sub(/^ +(peer|limit) +/, "", line)
    is_named = split(line, parts, / += /) > 1
    row = find(parts[1])
    name = is_named ? parts[2] : peer_named_in(labels[row])
}

/^ +peer / && row && (!best || speedups[row] < speedups[best]) {
    best = row
    peer = name
}

/^ +limit / {
    limit = name
    share = speedups[row]
}

END {
    print_work()
    exit has_failed
}
