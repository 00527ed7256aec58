#!/bin/sh
# Prints cuda_core.h: src/cuda_core.in with each file that it includes pasted in, less the lines
# that only serve to let that file compile alone.
set -eu
cd "$(dirname "$0")/../src"
awk -F '"' '
function emit(line) {
    if (line != "" || previous != "") print line
    previous = line
}
/^#include "/ {
    while ((status = (getline line < $2)) > 0)
        if (line !~ /^#(pragma once|include ")/) emit(line)
    if (status < 0) {
        print "cannot read src/" $2 > "/dev/stderr"
        exit 1
    }
    close($2)
    emit("")
    next
}
{ emit($0) }' cuda_core.in
