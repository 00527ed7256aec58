#!/bin/sh
# usage: tools/check_layers.sh [FOLDER]
# Prints each way in which FOLDER, by default src/, breaks one of these rules, and fails if it does.
#
#   - No file but cuda_core.in includes a .c.
#   - A file includes only headers of its own layer, and of the layers that it is built on.
#   - A function that a private header declares is defined in that header's layer. Only those of
#     base/hooks.h and base/observer.h are defined in higher ones.
#   - A .c declares no function of another file. That is what the layer's internal.h is for.
#   - Each file is in a layer, and is in cuda_core.in exactly once.
set -eu
cd "${1:-$(dirname "$0")/../src}"

# A .cu file is not in cuda_core.in, which has the PTX made from it. File names here have no spaces.
# shellcheck disable=SC2046
awk '
# A layer is built on those of a lower rank. Three of them share a rank.
BEGIN {
    count = split("base driver device memory code tensor", order)
    for (i = 1; i <= count; i++) rank[order[i]] = i
    rank["graph"] = rank["graphics"] = rank["system"] = count + 1
    rank["inspect"] = count + 2
}

function complain(message) {
    print "src/" message
    failed = 1
}

function layer(path) {
    sub(/\/.*/, "", path)
    return path
}

function may_use(user, used) {
    user = layer(user)
    used = layer(used)
    return user == used || (user in rank && used in rank && rank[used] < rank[user])
}

FNR == 1 { head = "" }

/^[ \t]*#[ \t]*include[ \t]*"/ {
    split($0, quoted, "\"")
    path = FILENAME
    sub(/[^\/]*$/, "", path)
    path = path quoted[2]
    while (sub(/[a-z_0-9]+\/\.\.\//, "", path)) continue
    if (FILENAME == "cuda_core.in") joined[path]++
    else if (path ~ /\.c$/) complain(FILENAME ":" FNR ": includes " path ", which is not a header")
    else if (!may_use(FILENAME, path))
        complain(FILENAME ":" FNR ": includes " path ", of a layer that it is not built on")
}

# A private function starts in the first column, and its name may be on a later line. It is a
# definition if a brace comes before a semicolon. After an equals sign, a name is only a use.
/^(static|CUCOREI_SHARED)( |$)/ { head = " " }
head {
    head = head " " $0
    if (match(head, /[;{=]/)) {
        ending = substr(head, RSTART, 1)
        head = substr(head, 1, RSTART)
        if (ending != "=" && match(head, /cucorei_[A-Za-z_0-9]+\([^*]/)) {
            name = substr(head, RSTART, RLENGTH - 2)
            if (ending == ";") declared[name " " FILENAME] = FNR
            else {
                home[name] = FILENAME
                defined_in[name, FILENAME] = defined_in[name, layer(FILENAME)] = 1
            }
        }
        head = ""
    }
}

END {
    for (key in declared) {
        split(key, part, " ")
        name = part[1]
        file = part[2]
        if ((name, file ~ /\.h$/ ? layer(file) : file) in defined_in) continue
        if (file ~ /^base\/(hooks|observer)\.h$/ && name in home) continue
        where = name in home ? "which " home[name] " defines" : "which nothing defines"
        complain(file ":" declared[key] ": declares " name ", " where)
    }
    for (i = 2; i < ARGC; i++) {
        file = ARGV[i]
        times = joined[file] + 0
        if (!(layer(file) in rank)) complain(file ": is in no layer")
        if (file !~ /\.cu$/ && times != 1) complain(file ": is in cuda_core.in " times " times")
    }
    exit failed
}' cuda_core.in $(find . -type f ! -name cuda_core.in ! -name '.*' | cut -c 3- | sort)
