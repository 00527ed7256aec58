# Prints its input as C: a list of abbreviations, and the text written with them. Each character
# that the text does not use stands for the piece whose removal saves most.

function most_saving_piece(    i, n, piece, count, last, best, most) {
    for (i = 1; i <= length(text); i++)
        for (n = 2; n <= 20 && i + n - 1 <= length(text); n++) {
            piece = substr(text, i, n)
            if (piece in last && last[piece] > i) continue
            last[piece] = i + n
            if (++count[piece] * (n - 1) > most) {
                most = count[piece] * (n - 1)
                best = piece
            }
        }
    return best
}

function replaced(rest, piece, by,    at, done) {
    while ((at = index(rest, piece))) {
        done = done substr(rest, 1, at - 1) by
        rest = substr(rest, at + length(piece))
    }
    return done rest
}

function quoted(piece) {
    return "\"" replaced(piece, "\n", "\\n") "\""
}

{ text = text $0 (/;$/ ? "" : "\n") }

END {
    printf "#define CUCOREI_COPY_PTX_SIZE %d\n\n", length(text)
    print "/* The first character of each stands for the rest, here and in the text. */"
    print "static const char cucorei_copy_ptx_words[][22] = {"
    codes = "ABCDEFGHIJKLMNOPQRSTUVWXYZjqz!#$&'*=^`|~"
    for (c = 1; c <= length(codes); c++) {
        code = substr(codes, c, 1)
        if (index(original ? original : original = text, code)) continue
        piece = most_saving_piece()
        text = replaced(text, piece, code)
        printf "%s %s,%s", words % 5 ? "" : "   ", quoted(code piece), words % 5 == 4 ? "\n" : ""
        words++
    }
    print (words % 5 ? "\n" : "") "};\n"
    print "/* In rows, since C guarantees only short string literals. */"
    print "static const char cucorei_copy_ptx[][89] = {"
    for (c = 1; c <= length(text); c += 88) print "    " quoted(substr(text, c, 88)) ","
    print "};"
}
