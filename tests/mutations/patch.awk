# usage: awk -v folder=FOLDER -f tests/mutations/patch.awk LIST FILE...
# Writes each FILE under FOLDER with all the edits of LIST in it, each behind its mutation's switch,
# and writes FOLDER/switch.h, which sets that switch from the environment variable MUTATION.
# It fails if an edit does not apply. LIST explains the edits.
#
# It works on C tokens, so comments and line breaks do not matter to it.

function complain(message) {
    print "FAIL " message
    failed = 1
}

# Gives the length of the token at the start of the text.
function token_length(text) {
    match(text, /^([A-Za-z0-9_$]+|"([^"\\]|\\.)*"|'([^'\\]|\\.)*'|->|\+\+|--|\.\.\.|.)/)
    return RLENGTH
}

# ---- Reading the list ----

function add_edit(function_name, pattern, replacement,    size) {
    edits++
    edit_mutation[edits] = mutation_name[mutations]
    edit_function[edits] = function_name
    edit_replacement[edits] = replacement
    edit_text[edits] = pattern
    is_edited[function_name] = 1
    has_edit[mutations] = 1
    for (sub(/^ +/, "", pattern); pattern != ""; sub(/^ +/, "", pattern)) {
        size = token_length(pattern)
        edit_token[edits, ++edit_size[edits]] = substr(pattern, 1, size)
        pattern = substr(pattern, size + 1)
    }
}

# The thread is still noted as the lock's holder, so no assertion sees a difference. It naps before
# it leaves, as if it had been preempted, so that a race shows even on a busy machine.
function add_lock_edits(rank,    enter) {
    enter = "if ($2 == " rank ") { cucorei_rank_enter($1, $2); return"
    add_edit("cucorei_lock_acquire", "start", enter "; }")
    add_edit("cucorei_lock_try_acquire", "start", enter " true; }")
    add_edit("cucorei_lock_release", "start",
             "if (cucorei_rank_of_held($1) == " rank ") cucorei_os_nap();")
}

FILENAME == ARGV[1] {
    if ($0 ~ /^ *(#|$)/) next
    if ($0 ~ /^[^ ]/) {
        mutation_name[++mutations] = $1
        if (NF != 2) complain($1 " must name one case")
        if ($1 ~ /^lock_/) add_lock_edits("CUCOREI_RANK_" substr($1, 6))
        next
    }
    colon = index($0, ":")
    arrow = index($0, " => ")
    if (!colon || arrow < colon) complain("this is no edit: " $0)
    else add_edit(substr($1, 1, length($1) - 1), substr($0, colon + 2, arrow - colon - 2), substr($0, arrow + 4))
    next
}

# ---- Reading a file. Whatever is no token goes into the gap before the next one. ----

FNR == 1 {
    write_file()
    file = FILENAME
}

in_directive || (!in_comment && /^ *#/) {
    in_directive = /\\$/
    gap = gap $0 "\n"
    next
}

{
    for (rest = $0; rest != ""; rest = substr(rest, size + 1)) {
        if (in_comment || rest ~ /^\/\*/) {
            size = index(rest, "*/")
            in_comment = !size
            size = size ? size + 1 : length(rest)
        } else if (match(rest, /^[ \t]+/)) {
            size = RLENGTH
        } else {
            size = token_length(rest)
            token[++tokens] = substr(rest, 1, size)
            gap_before[tokens] = gap
            before[tokens] = after[tokens] = gap = ""
            continue
        }
        gap = gap substr(rest, 1, size)
    }
    gap = gap "\n"
}

# ---- Editing ----

# Gives the bracket that closes the one at this place. Any other token closes itself.
function closing(place,    depth) {
    for (; place <= tokens; place++) {
        depth += (token[place] ~ /^[[({]$/) - (token[place] ~ /^[])}]$/)
        if (depth <= 0) break
    }
    return place
}

# Gives the last token of the match that starts at this place, or 0 if none starts there.
function match_end(edit, place,    i, wanted) {
    for (i = 1; i <= edit_size[edit]; i++) {
        wanted = edit_token[edit, i]
        if (wanted == "...") {
            while (place < tokens && token[place] !~ /^[]);}]$/) place = closing(place) + 1
        } else if (wanted == "_" ? token[place] ~ /^[A-Za-z_]/ : token[place] == wanted) {
            place++
        } else {
            return 0
        }
    }
    return place - 1
}

function replace_all(text, old, new,    done, at) {
    for (; (at = index(text, old)) > 0; text = substr(text, at + length(old)))
        done = done substr(text, 1, at - 1) new
    return done text
}

# Puts the names of a function's parameters in the place of $1, $2 and so on.
function with_parameters(text, name_place,    place, number) {
    for (place = name_place + 2; place <= closing(name_place + 1); place++)
        if (token[place] ~ /^[,)]$/) text = replace_all(text, "$" (++number), token[place - 1])
    return text
}

function apply(edit, name_place, body,    is_on, text, place, body_end, last, old, i) {
    is_on = "mutation == without_" edit_mutation[edit]
    text = with_parameters(edit_replacement[edit], name_place)
    if (edit_text[edit] == "start") {
        after[body] = after[body] " if (" is_on ") { " text " }"
        applied[edit] = 1
        return
    }
    body_end = closing(body)
    for (place = body; place < body_end; place++) {
        if (token[place - 1] ~ /^(->|\.)$/ || !(last = match_end(edit, place))) continue
        old = ""
        for (i = place; i <= last; i++) old = old token[i] (token[i + 1] == "=" ? "" : " ")
        before[place] = "(" is_on " ? (" replace_all(text, "OLD", old) ") : (" before[place]
        after[last] = after[last] "))"
        applied[edit] = 1
    }
}

function write_file(    place, body, edit, output) {
    if (file == "") return
    for (place = 1; place < tokens; place++) {
        if (!(token[place] in is_edited) || token[place + 1] != "(") continue
        body = closing(place + 1) + 1
        if (body > tokens || token[body] != "{") continue
        for (edit = 1; edit <= edits; edit++)
            if (edit_function[edit] == token[place]) apply(edit, place, body)
    }
    output = folder "/" file
    for (place = 1; place <= tokens; place++)
        printf "%s%s%s%s", gap_before[place], before[place], token[place], after[place] >output
    printf "%s", gap >output
    close(output)
    tokens = 0
    gap = ""
}

function write_switch(output,    i) {
    print "#include <stdlib.h>\n#include <string.h>\nstatic enum {\n    without_nothing," >output
    for (i = 1; i <= mutations; i++) print "    without_" mutation_name[i] "," >output
    print "} mutation;\n__attribute__((constructor)) static void choose_mutation(void) {" >output
    print "    const char *name = getenv(\"MUTATION\");" >output
    for (i = 1; i <= mutations; i++)
        printf "    if (name && !strcmp(name, \"%s\")) mutation = without_%s;\n",
               mutation_name[i], mutation_name[i] >output
    print "}" >output
}

END {
    write_file()
    write_switch(folder "/switch.h")
    for (i = 1; i <= mutations; i++)
        if (!has_edit[i]) complain(mutation_name[i] " has no edit")
    for (i = 1; i <= edits; i++)
        if (!applied[i])
            complain(edit_mutation[i] " no longer applies: no \"" edit_text[i] "\" in " edit_function[i])
    exit failed
}
