#!/bin/sh
# usage: tools/check_statements.sh FILE [COMPILER_FLAG...]
# Prints each comma operator, and each assignment inside an argument, in FILE and in what it
# includes from src/ and dlpack/, and fails if there is one. The header of a for loop may have
# commas, and a macro's definition may have either. It needs clang-query, from clang-tools.
set -eu
file=${1:?usage: tools/check_statements.sh FILE [COMPILER_FLAG...]}
shift
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# To a reader, the use of a macro with parameters is a call like any other.
macros=$(cat "$file" src/*/*.[ch] dlpack/*.h | sed -n 's/^# *define \([A-Za-z0-9_]*\)(.*/\1/p' |
    sort -u | sed 's/.*/isExpandedFromMacro("&")/' | paste -sd , -)

cat >"$scratch/queries" <<END
set bind-root false
let whole stmt(equalsBoundNode("whole"))
let holder expr(anyOf(whole, hasDescendant(whole)))
let header anyOf(hasLoopInit(anyOf(whole, hasDescendant(whole))), hasCondition(holder), hasIncrement(holder))
match binaryOperator(hasOperatorName(","), expr().bind("whole"), hasRHS(expr().bind("comma")), unless(hasAncestor(forStmt(header))))
match binaryOperator(isAssignmentOperator(), anyOf(hasAncestor(callExpr()), $macros), expr().bind("whole"), hasRHS(expr().bind("assignment")))
END

if ! clang-query -f "$scratch/queries" "$file" -- -x c -std=c11 -w "$@" >"$scratch/matches" 2>&1 ||
    grep -q ' error: ' "$scratch/matches"; then
    grep ' error: ' "$scratch/matches" || cat "$scratch/matches"
    exit 2
fi

# Each match gives the place of an operator's right operand and then that of the whole expression.
# What comes from a macro's definition is placed at the macro's use, where the operator is not.
awk -F : -v main="$file" -v root="$PWD/" '
function load(path,    line, count) {
    if (path in loaded) return
    loaded[path] = 1
    while ((getline line <path) > 0) source[path, ++count] = line
    close(path)
}

function character_before(path, line, column,    text) {
    load(path)
    text = substr(source[path, line], 1, column - 1)
    while (text !~ /[^ ]/ && line > 1) text = source[path, --line]
    sub(/ *$/, "", text)
    return substr(text, length(text))
}

function tidy(path) {
    if (index(path, root) == 1) path = substr(path, length(root) + 1)
    while (sub(/[a-z_0-9]+\/\.\.\//, "", path)) continue
    sub(/^\.\//, "", path)
    return path
}

/ note: "(comma|assignment)" binds here/ {
    is_comma = /"comma"/
    right = $1 ":" $2 ":" $3
    written_here = character_before($1, $2, $3) == (is_comma ? "," : "=")
}

/ note: "whole" binds here/ && written_here && right != $1 ":" $2 ":" $3 {
    path = tidy($1)
    if (path != main && path !~ /^(src|dlpack)\//) next
    message = path ":" $2 ": " (is_comma ? "a comma operator" : "an assignment inside an argument")
    if (!said[message]++) print message
    failed = 1
}

END { exit failed }' "$scratch/matches"
