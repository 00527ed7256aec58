#!/bin/sh
# usage: tools/check_layers.sh [FOLDER]
# Prints each way in which FOLDER, by default src/, runs against its layers, and fails if there is one.
set -eu
cd "${1:-$(dirname "$0")/../src}"

# A .cu file enters the header as the PTX made from it. File names here have no spaces.
# shellcheck disable=SC2046
awk '
BEGIN {
    count = split("base driver device memory code tensor", order)
    for (i = 1; i <= count; i++) rank[order[i]] = i
    rank["graph"] = rank["graphics"] = rank["system"] = count + 1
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

/^[ \t]*#[ \t]*include[ \t]*"/ {
    split($0, quoted, "\"")
    path = FILENAME
    sub(/[^\/]*$/, "", path)
    path = path quoted[2]
    while (sub(/[a-z_0-9]+\/\.\.\//, "", path)) continue
    if (FILENAME == "cuda_core.in") joined[path]++
    else if (!may_use(FILENAME, path)) complain(FILENAME ":" FNR ": includes " path)
}

# A function starts in the first column, and is a definition if a brace comes before a semicolon.
/^[A-Za-z]/ && !/^typedef/ && match($0, /cucorei_[a-z_0-9]+\(/) {
    name = substr($0, RSTART, RLENGTH - 1)
}
name && match($0, /[;{]/) {
    if (substr($0, RSTART, 1) == "{") defined[name] = FILENAME
    else declared[name " " FILENAME] = FNR
    name = ""
}

END {
    for (key in declared) {
        split(key, part, " ")
        if (part[1] in defined && !may_use(part[2], defined[part[1]]))
            complain(part[2] ":" declared[key] ": declares " part[1] " of " defined[part[1]])
    }
    for (i = 2; i < ARGC; i++) {
        file = ARGV[i]
        if (!(layer(file) in rank)) complain(file ": is in no layer")
        if (joined[file] != 1) complain(file ": is in cuda_core.in " joined[file] + 0 " times")
    }
    exit failed
}' cuda_core.in $(find . -type f ! -name cuda_core.in ! -name '*.cu' ! -name '.*' | cut -c 3- | sort)
