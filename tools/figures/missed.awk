# Prints the missed targets among the measurements of parse.awk, as a table in Markdown.

BEGIN {
    FS = "\t"
    print "|Missed|Measured|Target|"
    print "|---|---|---|"
}

$7 == "met" { met++ }

$7 == "MISSED" {
    sub(/at least /, "≥", $6)
    sub(/at most /, "≤", $6)
    printf "|%s|%s|%s|\n", $1, $5, $6
}

END { printf "\nThe other %d targets are met.\n", met }
