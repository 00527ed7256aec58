#!/bin/sh
# Compiles the C in the README and docs/. A block with a main is a program, and any other is the body
# of a function that sees the names in tests/checks/docs/names.h. Also checks links and public names.
. tests/checks/lib/check.sh
pages="README.md $(echo docs/*.md)"

# tutorial.sh holds the tutorial's blocks against its programs.
for page in $pages; do
    [ "$page" != docs/tutorial.md ] || continue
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

# has_heading PAGE ANCHOR
has_heading() {
    sed -n 's/^##* //p' "$1" | tr 'A-Z ' 'a-z-' | tr -cd 'a-z0-9_\n-' | grep -qx "$2"
}

# links_exist PAGE...
links_exist() {
    ! for page; do
        grep -o ']([^):]*)' "$page" | sed 's/^](//; s/)$//' | while IFS='#' read -r file anchor; do
            target=$(dirname "$page")/${file:-$(basename "$page")}
            [ -e "$target" ] && { [ -z "$anchor" ] || has_heading "$target" "$anchor"; } ||
                echo "$page links to $file#$anchor"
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

# The header's comments are the reference, so the pages need not grow with the API.
is_short() {
    # shellcheck disable=SC2086
    words=$(cat $pages | wc -w)
    echo "it has $words words"
    [ "$words" -le 22000 ]
}

printf '## A heading\n[good](#a-heading), [bad](#another)\n' >"$scratch/links.md"
# shellcheck disable=SC2086
check 'links lead somewhere' links_exist $pages
check 'a link to no heading is noticed' prints 1 '#another' links_exist "$scratch/links.md"
check 'the manual has at most 22,000 words' is_short
check 'the names in the docs exist' names_exist
finish
