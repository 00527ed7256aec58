# Condenses one run's report. Output is shown only if it led up to a failure, and skips are grouped
# by reason. LABEL names the run, STATUS is its exit status, SECONDS_TAKEN is how long it took, and
# its three counts are appended to the file TOTALS.
/^ok / { held = ""; next }
/^FAIL / { printf "%s%s [%s]\n", held, $0, ENVIRON["LABEL"]; held = ""; next }
/^skip [^:]*: / {
    colon = index($0, ": ")
    reason = substr($0, colon + 2)
    if (!count[reason]++) {
        reasons[++reason_count] = reason
        first[reason] = substr($0, 6, colon - 6)
    }
    held = ""
    next
}
/^[0-9]+ passed, [0-9]+ failed, [0-9]+ skipped$/ {
    passed = $1; failed = $3; skipped = $5; finished = 1
    next
}
/^note / { notes = notes "    " substr($0, 6) "\n"; next }
/^driver: / { driver = " (" $0 ")"; next }
{ held = held "    " $0 "\n" }

END {
    if (!finished || (ENVIRON["STATUS"] != 0 && !failed)) {
        printf "%sFAIL ended %s status %d [%s]\n", held, finished ? "with" : "early, with",
            ENVIRON["STATUS"], ENVIRON["LABEL"]
        failed++
    }
    printf "%s: %d of %d ok in %d s%s\n", ENVIRON["LABEL"], passed, passed + failed,
        ENVIRON["SECONDS_TAKEN"], driver
    printf "%s", notes
    for (i = 1; i <= reason_count; i++) {
        others = count[reasons[i]] - 1
        printf "    skipped %s%s: %s\n", first[reasons[i]], others ? " and " others " more" : "",
            reasons[i]
    }
    print passed + 0, failed + 0, skipped + 0 >> ENVIRON["TOTALS"]
}
