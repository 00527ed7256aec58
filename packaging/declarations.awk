# Reads the preprocessed public part of cuda_core.h, and prints one declaration on each line. An
# inline function becomes a prototype, and what is private is left out.

{
    for (i = 1; i <= length($0); i++) take(substr($0, i, 1))
    take(" ")
}

function take(character) {
    if (character == "{" && depth == 0 && text ~ /\) *$/) in_body = 1
    if (character == "{") depth++
    if (character == "}") depth--
    if (!in_body) text = text character
    if (depth > 0) return
    if (in_body) text = text ";"
    if (in_body || character == ";") finish_declaration()
}

function finish_declaration() {
    gsub(/[ \t]+/, " ", text)
    sub(/^ /, "", text)
    sub(/^(extern|static inline) /, "", text)
    sub(/ ;$/, ";", text)
    if (is_wanted(text)) print text
    text = ""
    in_body = 0
}

# The first of the library's names in a declaration says whose it is, except that a private function
# can return a public type. One private type is kept, because it is part of cucore_arg's layout.
function is_wanted(declaration) {
    if (declaration ~ /^typedef struct cucorei_arg_note /) return 1
    if (declaration ~ /cucorei_[a-z0-9_]*\(/) return 0
    match(declaration, /cucorei?_|CUCOREI?_/)
    return tolower(substr(declaration, RSTART, RLENGTH)) != "cucorei_"
}
