# Copies preprocessed C, less the static assertions that use a name from the file `newer`.
BEGIN {
    while ((getline name < newer) > 0) is_newer[name] = 1
    RS = ORS = ";"
}
/^[ \n]*_Static_assert/ {
    for (i = split($0, names, /[^A-Za-z0-9_]+/); i > 0; i--) if (names[i] in is_newer) next
}
{ print }
