# Reads cudaTypedefs.h, then rows of "name version suffix". The nth version of an entry point is
# exported with the suffix _vn, and the first with none. Two versions may share a prototype, so the
# compiler cannot tell them apart. Rows that are newer than the headers are passed over.
FNR == NR {
    if (match($0, /\*PFN_cu[A-Za-z0-9]+_v[0-9]+\)/)) {
        split(substr($0, RSTART, RLENGTH - 1), part, "_")
        versions[part[2]] = versions[part[2]] " " substr(part[3], 2)
    }
    next
}
NF && $2 + 0 <= newest + 0 {
    rows++
    nth = 0
    for (i = split(versions[$1], known, " "); i > 0; i--) nth += known[i] + 0 <= $2 + 0
    wanted = nth <= 1 ? "" : "_v" nth # CUDA 12 leaves the version off a few first ones
    if ($3 != wanted) {
        print "version " $2 " of " $1 " is exported as " $1 wanted ", not " $1 $3
        wrong = 1
    }
}
END { exit wrong || !rows }
