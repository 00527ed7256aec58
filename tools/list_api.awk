# Reads preprocessed C with its #defines, and prints a line for each public thing in it.
# A field's line has its position, so that inserting a field changes the lines of those after it.

BEGIN {
    WORD = "^[A-Za-z_]"
    KEYWORD = "^(void|bool|char|short|int|long|float|double|signed|unsigned|const|volatile|struct|union|enum)$"
}

/^#define (CUCORE|cucore)_/ { list_macro() }
!/^#/ { tokenize($0) }

END {
    for (at = 1; at <= count; at++) {
        if (token[at] ~ /^(struct|union|enum)$/ && (token[at + 1] == "{" || token[at + 2] == "{")) {
            list_type()
        } else if (token[at] == ";" || token[at] == "{") {
            list_declaration()
            if (token[at] == "{") at = closing(at)
            start = at
        }
    }
}

function emit(line) {
    if (!listed[line]++) print line
}

# The version changes, and how a macro does its work is not a promise.
function list_macro(    line) {
    line = substr($0, 9)
    if ($2 ~ /\(/) {
        sub(/\).*/, ")", line)
        gsub(/ /, "", line)
        gsub(/\([A-Za-z_0-9]+/, "(_", line)
        gsub(/,[A-Za-z_0-9]+/, ",_", line)
    } else if ($2 ~ /^CUCORE_VERSION/ || tolower(line) ~ /cucorei_/) {
        line = $2
    }
    sub(/ +$/, "", line)
    emit("macro " line)
}

function tokenize(line) {
    while (match(line, /[A-Za-z_0-9]+|"([^"\\]|\\.)*"|'([^'\\]|\\.)*'|\.\.\.|<<|[^ \t]/)) {
        token[++count] = substr(line, RSTART, RLENGTH)
        line = substr(line, RSTART + RLENGTH)
    }
}

function closing(i,    depth) {
    for (; i <= count; i++) {
        depth += (token[i] ~ /^[({]$/) - (token[i] ~ /^[)}]$/)
        if (!depth) break
    }
    return i
}

# The first of these marks from token i on, outside any parentheses.
function next_of(marks, i) {
    for (; i <= count && token[i] !~ marks; i++)
        if (token[i] == "(") i = closing(i)
    return i
}

# Whether token i is what is being declared: a word that comes after a type.
function is_name(i,    before) {
    if (token[i] !~ WORD || token[i] ~ KEYWORD) return 0
    for (before = i - 1; token[before] ~ /^(const|volatile)$/;) before--
    if (token[before] ~ /^(struct|union|enum|typedef|static|inline|extern)$/) return 0
    return token[before] ~ WORD || token[before] == "*"
}

# Tokens first to last as text, with no name but the first.
function spell(first, last,    i, text, named, previous) {
    for (i = first; i <= last; i++) {
        if (token[i] ~ /^(typedef|static|extern)$/ || (is_name(i) && named++)) continue
        if (previous == "," || (previous ~ /^[A-Za-z_0-9]/ && token[i] ~ /^[A-Za-z_0-9*]/) ||
            (previous ~ WORD && token[i] == "(" && token[i + 1] == "*"))
            text = text " "
        text = text (previous = token[i])
    }
    return text
}

# Of the tokens after `start` and before `at`.
function list_declaration(    i, kind) {
    for (i = start + 1; i < at && !is_name(i);) i++
    if (i == at || token[i] !~ /^cucore_/) return
    kind = token[start + 1] == "typedef" ? "typedef" : token[i + 1] == "(" ? "function" : "variable"
    emit(kind " " spell(start + 1, at - 1))
}

# A struct, union or enum with its body, and the typedef around it.
function list_type(    kind, open, end, tag, alias) {
    kind = token[at]
    open = next_of("^[{]$", at)
    end = closing(open)
    if (token[end + 1] ~ WORD) alias = token[end + 1]
    tag = open > at + 1 ? token[at + 1] : alias
    if (alias ~ /^cucore_/) emit("typedef " kind (open > at + 1 ? " " tag : "") " " alias)
    if (kind == "enum") list_enumerators(tag, open + 1, end)
    else if (tag ~ /^cucore_/) list_fields(tag, open + 1, end)
    start = at = next_of("^;$", end)
}

function list_enumerators(tag, i, end,    stop, base, offset) {
    for (; i < end; i = stop + 1) {
        stop = next_of("^[,}]$", i)
        if (token[i + 1] == "=") {
            base = spell(i + 2, stop - 1)
            offset = 0
        }
        if (token[i] ~ /^CUCORE_/)
            emit("enumerator " tag ": " token[i] " = " \
                 (base ~ /^-?[0-9]*$/ ? base + offset : offset ? "(" base ") + " offset : base))
        offset++
    }
}

function list_fields(path, i, end,    position, type, first, stop) {
    while (i < end) {
        if (token[i + 1] == "{") {
            type = token[i]
            first = closing(i + 1) + 1
            list_fields(path "." (position + 1), i + 2, first - 1)
        } else {
            for (first = i; first < end && token[first] !~ /^[*(]$/ && !is_name(first);) first++
            type = spell(i, first - 1)
        }
        do {
            stop = next_of("^[,;]$", first)
            emit("field " path "." (++position) ": " type " " spell(first, stop - 1))
            i = first = stop + 1
        } while (token[stop] == ",")
    }
}
