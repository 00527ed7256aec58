# Copies a page. What lies between the lines <!--NAME--> and <!--/NAME--> is replaced by the file
# NAME in the folder $PARTS.

function fail(reason) {
    print FILENAME ": " reason >"/dev/stderr"
    exit 1
}

part != "" && $0 == "<!--/" part "-->" { part = "" }

part == "" { print }

part == "" && /^<!--[a-z]+-->$/ {
    part = $0
    gsub(/[^a-z]/, "", part)
    file = ENVIRON["PARTS"] "/" part
    print ""
    while ((status = getline line <file) > 0) print line
    print ""
    if (status < 0) fail("there is no part named " part)
}

END { if (part != "") fail("the part " part " is not finished") }
