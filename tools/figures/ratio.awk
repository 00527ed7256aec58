# How the table and the chart write a ratio.

function ratio_in_words(ratio) {
    return sprintf(ratio < 10 ? "%.2f" : "%.0f", ratio)
}
