#!/bin/sh
# The lint's check of statements finds what it should in a sample, and nothing else.
. tests/checks/lib/check.sh
command -v clang-query >/dev/null || { lacking statements 'there is no clang-query' && finish; }

cat >"$scratch/sample.c" <<'END'
#define NOTHING 0
#define BOTH(x) (use(x, 0), use(0, x))
#define TRY(call) do { int status; status = (call); use(status, 0); } while (0)
#define KEEP(x) use(x = 1, 0)
int use(int first, int second);
int sample(int a, int b) {
    a = 1, b = NOTHING; /* wrong */
    (void)a, (void)b; /* wrong */
    use(a = 1, b); /* wrong */
    use(a, 1 + (b += 2)); /* wrong */
    TRY(a = use(a, b)); /* wrong */
    TRY((use(a, b), b)); /* wrong */
    for (a = 0, b = 0; a < 9; a++, b++)
        use(a, b), use(b, a); /* wrong */
    a = use(a, BOTH(b));
    TRY(use(a, b));
    KEEP(a);
    if ((a = use(a, b)) != 0) return a;
    return use(a, b), /* wrong */
        b;
}
END

finds_the_marked_lines() {
    grep -n wrong "$scratch/sample.c" | cut -d : -f 1 >"$scratch/marked"
    sed 's, /\* wrong \*/,,' "$scratch/sample.c" >"$scratch/unmarked.c"
    ! sh tools/check_statements.sh "$scratch/unmarked.c" >"$scratch/found" &&
        cut -d : -f 2 "$scratch/found" | sort -n | diff "$scratch/marked" -
}

check 'comma operators and assignments inside arguments are found' finds_the_marked_lines
finish
