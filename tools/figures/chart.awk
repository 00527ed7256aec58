# Draws the comparisons of choose.awk as bars on a logarithmic scale. It needs ratio.awk, and the
# machine's name in $MACHINE.

function x_of(ratio) {
    return ORIGIN + DECADE * log(ratio) / log(10)
}

function text(x, y, anchor, words) {
    gsub(/&/, "\\&amp;", words)
    gsub(/</, "\\&lt;", words)
    printf "<text x=\"%.0f\" y=\"%d\" text-anchor=\"%s\">%s</text>\n", x, y, anchor, words
}

function draw_scale(bottom,    power) {
    for (power = -1; power <= 2; power++) {
        printf "<path d=\"M%.0f %dV%d\" stroke=\"#ccc\"/>\n", x_of(10 ^ power), TOP - 4, bottom
        text(x_of(10 ^ power), bottom + 16, "middle", 10 ^ power)
    }
}

function draw_row(y, work, peer, ratio,    end) {
    end = x_of(ratio)
    text(10, y + 12, "start", work)
    text(PEER_COLUMN, y + 12, "start", peer)
    printf "<path d=\"M%d %dH%.1f\" stroke=\"%s\" stroke-width=\"13\"/>\n", ORIGIN, y + 8, end,
        ratio < 1 ? LOSS : WIN
    text((end > ORIGIN ? end : ORIGIN) + 5, y + 12, "start", ratio_in_words(ratio))
}

BEGIN {
    FS = "\t"
    WIDTH = 920; PEER_COLUMN = 290; ORIGIN = 560; DECADE = 150; ROW = 20; TOP = 50
    WIN = "#379"; LOSS = "#d73"
}

{
    works[NR] = $1
    peers[NR] = $2
    ratios[NR] = $5 + 0
}

END {
    bottom = TOP + ROW * NR
    printf "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\"", WIDTH, bottom + 30
    print " font-family=\"sans-serif\" font-size=\"12\">"
    print "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>"
    text(WIDTH / 2, 24, "middle", "Times as fast as the fastest peer: " ENVIRON["MACHINE"])
    draw_scale(bottom)
    for (i = 1; i <= NR; i++) draw_row(TOP + ROW * (i - 1), works[i], peers[i], ratios[i])
    print "</svg>"
}
