/* The kernels that move each word straight from the source to the target. kernels.cu includes this.
 */

/* Divides *index, which must be under 2^31, and returns the remainder. */
HELPER unsigned divide(unsigned *index, cucorei_divisor divisor) {
    unsigned quotient = multiply_high(2 * *index, divisor.magic) >> divisor.shift;
    unsigned remainder = *index - quotient * divisor.value;
    *index = quotient;
    return remainder;
}

HELPER vector vector_of(unsigned a, unsigned b, unsigned c, unsigned d) {
    vector value = {{a, b, c, d}};
    return value;
}

HELPER vector vector_of_fill(const cucorei_fill_value *fill) {
    return vector_of(fill->words[0], fill->words[1], fill->words[2], fill->words[3]);
}

/* ---- Words: for small copies, fills, and layouts whose neighbours are the same on both sides --
 */

typedef struct place {
    long long target, source;
    unsigned index; /* What is left of it for the slower axes. */
} place;

/* All loads come before any store, so that several are in flight. A fill has no source. */
HELPER void move_words(char *target, const char *source, const cucorei_word_plan *plan,
                       const place *places, int size) {
    vector values[CUCOREI_WORDS_EACH];
    UNROLLED for (int i = 0; i < CUCOREI_WORDS_EACH; i++) {
        values[i] = source ? load(source + places[i].source, size) : vector_of_fill(&plan->value);
    }
    UNROLLED for (int i = 0; i < CUCOREI_WORDS_EACH; i++) {
        store(target + places[i].target, values[i], size);
    }
}

HELPER void copy_words(char *target, const char *source, const cucorei_word_plan *plan,
                       unsigned block, unsigned thread) {
    place places[CUCOREI_WORDS_EACH];
    unsigned first = block * CUCOREI_COPY_BLOCK * CUCOREI_WORDS_EACH + thread;
    if (first >= plan->count) return;
    /* A thread repeats its first word past the end, which is cheaper than a branch around each. */
    UNROLLED for (int i = 0; i < CUCOREI_WORDS_EACH; i++) {
        unsigned index = first + (unsigned)i * CUCOREI_COPY_BLOCK;
        place start = {0, 0, index < plan->count ? index : first};
        places[i] = start;
    }
    ROLLED for (int a = 0; a < plan->axis_count; a++) {
        const cucorei_word_axis *axis = &plan->axes[a];
        UNROLLED for (int i = 0; i < CUCOREI_WORDS_EACH; i++) {
            unsigned position = divide(&places[i].index, axis->extent);
            places[i].target += position * axis->target;
            places[i].source += position * axis->source;
        }
    }
    if (plan->word == 16)
        move_words(target, source, plan, places, 16);
    else if (plan->word == 8)
        move_words(target, source, plan, places, 8);
    else if (plan->word == 4)
        move_words(target, source, plan, places, 4);
    else if (plan->word == 2)
        move_words(target, source, plan, places, 2);
    else
        move_words(target, source, plan, places, 1);
}

/* ---- Anything: for packed elements, and for more axes than the other kernels take ---- */

/* Neighbouring packed elements share bytes, so each bit is set or cleared atomically. */
HELPER void move_bits(char *target, const char *source, const cucorei_plan *plan, long long to,
                      long long from) {
    ROLLED for (int i = 0; i < plan->target_bits; i++, to++, from++) {
        char *byte = target + (to >> 3);
        unsigned in_word = (unsigned)((unsigned long long)byte % 4);
        bool is_set =
            i < plan->source_bits && load(source + (from >> 3), 1).words[0] >> (from & 7) & 1;
        set_bits(byte - in_word, 1u << (8 * in_word + (unsigned)(to & 7)), is_set);
    }
}

HELPER void copy_anything(char *target, const char *source, const cucorei_plan *plan,
                          long long index) {
    long long to = 0, from = 0;
    ROLLED for (int i = 0; i < plan->axis_count; i++) {
        const cucorei_axis *axis = &plan->axes[i];
        long long rest = index / axis->extent, position = index - rest * axis->extent;
        to += position * axis->target;
        from += position * axis->source;
        index = rest;
    }
    if (plan->word)
        store(target + to, load(source + from, plan->word), plan->word);
    else
        move_bits(target, source, plan, to, from);
}

/* ---- Batches: a block does one entry, by vectors as far as both sides are aligned to them ---- */

HELPER void copy_entry(cucorei_batch_entry entry, unsigned thread) {
    char *target = (char *)entry.target;
    const char *source = (const char *)entry.source;
    unsigned size = (unsigned)entry.size;
    unsigned vectors = (entry.target | entry.source) % CUCOREI_VECTOR ? 0 : size / CUCOREI_VECTOR;
    ROLLED for (unsigned i = thread; i < vectors; i += CUCOREI_COPY_BLOCK) {
        unsigned at = i * CUCOREI_VECTOR;
        store(target + at, load(source + at, CUCOREI_VECTOR), CUCOREI_VECTOR);
    }
    ROLLED for (unsigned at = vectors * CUCOREI_VECTOR + thread; at < size;
                at += CUCOREI_COPY_BLOCK) {
        store(target + at, load(source + at, 1), 1);
    }
}
