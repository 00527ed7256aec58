#!/bin/sh
# Compiles the C in the README and docs/. A block with a main is a program, and any other is the body
# of a function that sees the names in tests/checks/docs/names.h. Also checks links and public names.
. tests/checks/lib/check.sh
pages="README.md $(echo docs/*.md)"

for page in $pages; do
    awk -v stem="$scratch/$(basename "$page" .md)" '
        /^```/ { file = $0 == "```c" ? stem "-line-" NR ".block" : ""; next }
        file { print >file }' "$page"
done

# Examples leave results unused, and declare again what the names have.
compiles() {
    if grep -q 'int main(' "$1"; then
        c11 -x c -fsyntax-only "$1"
    else
        { echo 'void *fragment(void) {' && cat "$1" && echo 'return NULL; }'; } |
            c11 -Wno-shadow -Wno-unused $python -include tests/checks/docs/names.h -x c -fsyntax-only -
    fi
}

for block in "$scratch"/*.block; do
    name=$(basename "$block" .block) python=
    if grep -q cucore_python "$block"; then
        python=$(python3-config --includes 2>/dev/null) || { lacking "$name" 'no python3-config' && continue; }
        python="$(echo "$python" | sed 's/-I/-isystem /g') -DWITH_PYTHON"
    fi
    check "$name" compiles "$block"
done
echo 'cucore_release(stream, 1);' >"$scratch/wrong"
check 'a wrong block is noticed' prints 1 cucore_release compiles "$scratch/wrong"
check "the README's program is examples/saxpy.c" cmp "$(ls "$scratch"/README-*.block | head -n 1)" examples/saxpy.c

links_exist() {
    ! for page in $pages; do
        grep -o ']([^)#:]*[)#]' "$page" | sed 's/^](//; s/.$//' | while read -r target; do
            [ -e "$(dirname "$page")/$target" ] || echo "$page links to $target"
        done
    done | grep .
}

# A name that ends with an underscore is a prefix, and cucore_noun_verb is a pattern.
names_exist() {
    cat "$joined" dlpack/*.h tests/api/public_names.txt | grep -Eiow 'cucore_\w+' | sort -u >"$scratch/names"
    # shellcheck disable=SC2086
    ! grep -Eiohw 'cucore_\w*[^_[:space:][:punct:]]' $pages | sort -u | grep -vx cucore_noun_verb |
        grep -vxFf "$scratch/names"
}

# A decade is 100 wide, and a ratio of 1 is at 520.
chart_has_its_bars() {
    printf '%s\n' 'A machine' 'Quick 1 100 100.00x faster' '  indented 1 5 5.00x faster' \
        'Slow 10 1 10.000x as long' 'Upload on 2 cores, the worst 1 1 1.00x faster' |
        awk -f tools/chart.awk | grep -o 'H[0-9.]*"' | tr -d '\n' | grep -x 'H720.0"H420.0"'
}

chart_is_current() {
    awk -f tools/chart.awk docs/bench.txt | cmp - docs/bench.svg
}

check 'the chart is that of docs/bench.txt' chart_is_current
check "the chart draws the benchmarks' output to scale" chart_has_its_bars
check 'links lead somewhere' links_exist
check 'the names in the docs exist' names_exist
finish
