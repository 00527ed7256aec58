/* The kernels that copy, convert and fill through shared memory. kernels.cu includes this.
 *
 * A GPU reaches its full speed only if it reads and writes long series of aligned vectors of 16
 * bytes. So each block takes a TILE, which is a box of any number of axes, that tiling.c has made
 * long in both layouts. The block reads it in the source's order, and writes it in the target's.
 *
 * Reading knows nothing of elements. The tile lies in the source as RUNS of bytes, which may have
 * small gaps in them. The vectors that those touch are copied to the IMAGE in shared memory. The
 * image's strides equal the source's modulo 16. So an aligned vector stays aligned, and yet an
 * element's place is linear in its coordinates, whatever its type, alignment and strides.
 *
 * In the target, the tile is STRETCHES of evenly spaced elements. A long one is cut into pieces.
 * Each piece is a ROW, and a position in it is a COLUMN. An element's place in the image is the sum
 * of one number for its row and one for its column, which the block works out once and keeps in two
 * tables. A thread then picks the elements of one aligned vector, and stores them together. What is
 * left at the ragged ends of a stretch is stored in SINGLES.
 *
 * A conversion reads a first image in the source's type, and makes the real one from that. A fill
 * has an image of one element. */

typedef struct tile {
    const cucorei_tile_plan *plan;
    char *target;               /* The tile's first element. */
    const char *source;         /* The lowest byte of the whole view, or NULL for a fill. */
    long long first;            /* Where the tile's first run starts, from there. */
    int source_log, target_log; /* The logarithms of the elements' sizes. */
} tile;

HELPER tile find_tile(char *target, const char *source, const cucorei_tile_plan *plan,
                      int source_log, int target_log, unsigned block) {
    tile self = {plan, target, source, plan->reading.first, source_log, target_log};
    ROLLED for (int a = 0; a < plan->axis_count; a++) {
        const cucorei_tiled_axis *axis = &plan->axes[a];
        long long position = (long long)divide(&block, axis->tiles) * axis->box;
        if (position > axis->last) position = axis->last;
        self.first += position * axis->source;
        self.target += position * axis->target;
    }
    return self;
}

/* Something's offsets in global and in shared memory. They may wrap, to stand for negative ones. */
typedef struct offsets {
    unsigned global, shared;
} offsets;

HELPER void walk_digit(cucorei_digit digit, unsigned *index, offsets *at) {
    at->global += *index * digit.global;
    at->shared += *index * digit.shared;
    *index = multiply_high(*index, digit.magic);
}

HELPER void walk(const cucorei_digits *digits, unsigned index, offsets *at) {
    ROLLED for (int i = 0; i < digits->count; i++) walk_digit(digits->of[i], &index, at);
}

/* Threads that pick elements a multiple of 128 bytes apart would queue for one bank of shared
 * memory. So the words within each 128 bytes of the image are shuffled, by higher bits of their
 * address. The host chooses which. */
HELPER unsigned swizzle(const cucorei_tile_plan *plan, unsigned at) {
    return at ^ (at >> plan->swizzle_shift & plan->swizzle_mask);
}

/* The swizzle may exchange the words of a vector too, which is done here in registers. */
HELPER void store_in_image(const cucorei_tile_plan *plan, unsigned at, vector value) {
    const unsigned *words = value.words;
    at = swizzle(plan, at);
    if (at & 4) value = vector_of(words[1], words[0], words[3], words[2]);
    if (at & 8) value = vector_of(words[2], words[3], words[0], words[1]);
    store_shared(at & ~15u, value, CUCOREI_VECTOR);
}

/* ---- The two tables ----
 *
 * The column table has two bytes for each column. They come in a WINDOW for each vector's worth of
 * columns, which has those and then the next window's again. So a vector that starts at any column
 * finds all of its entries side by side. A spare word makes the windows start in different banks.
 */

HELPER unsigned window_gap(int log) {
    return (32u >> log) + 4;
}

HELPER unsigned column_entry(const cucorei_tile_plan *plan, unsigned column, int log) {
    unsigned window = column >> (4 - log);
    return shared_start() + plan->column_table + 2 * column + window * window_gap(log);
}

HELPER unsigned load_column(unsigned entry) {
    return load_shared(entry, 2).words[0];
}

typedef struct row_entry {
    offsets start;
    unsigned head; /* The elements before the first aligned vector. */
    unsigned length;
} row_entry;

HELPER unsigned row_entry_at(const cucorei_tile_plan *plan, unsigned row) {
    return shared_start() + plan->row_table + CUCOREI_VECTOR * row;
}

HELPER row_entry load_row(const cucorei_tile_plan *plan, unsigned row) {
    vector value = load_shared(row_entry_at(plan, row), CUCOREI_VECTOR);
    row_entry entry = {{value.words[0], value.words[1]}, value.words[2], value.words[3]};
    return entry;
}

/* `origin` is the place of the tile's first element in the image. */
HELPER void make_tables(tile self, unsigned origin, unsigned thread, unsigned threads) {
    const cucorei_tile_writing *writing = &self.plan->writing;
    ROLLED for (unsigned column = thread; column < writing->columns; column += threads) {
        unsigned entry = column_entry(self.plan, column, self.target_log);
        offsets at = {0, origin};
        walk(&writing->column, column, &at);
        store_shared(entry, vector_of(at.shared, 0, 0, 0), 2);
        store_shared(entry - window_gap(self.target_log), vector_of(at.shared, 0, 0, 0), 2);
    }
    ROLLED for (unsigned row = thread; row < writing->rows; row += threads) {
        unsigned stretch = row;
        unsigned piece = divide(&stretch, writing->pieces);
        unsigned before = piece * writing->piece;
        offsets at = {before * writing->step, shared_start() + piece * writing->piece_shared};
        walk(&writing->row, stretch, &at);
        unsigned address = (unsigned)(unsigned long long)self.target + at.global;
        unsigned head = (0 - address) % CUCOREI_VECTOR >> self.target_log;
        unsigned left = writing->length - before;
        unsigned length = left < writing->columns ? left : writing->columns;
        store_shared(row_entry_at(self.plan, row), vector_of(at.global, at.shared, head, length),
                     CUCOREI_VECTOR);
    }
}

/* ---- Reading ---- */

/* One vector that a thread may have to read. */
typedef struct wanted {
    unsigned run; /* Its run's number. */
    int left;     /* The bytes of that run from `at` on. */
    offsets at;   /* A byte in it, counted from the vector in which the first run starts. */
} wanted;

/* Starts on vector number `index`. The caller must still walk to its run. `skew` is how far the
 * first run starts into a vector, and `image` is where that vector goes. */
HELPER wanted want(const cucorei_tile_reading *reading, unsigned index, unsigned skew,
                   unsigned image) {
    wanted self = {index, -CUCOREI_VECTOR, {0, 0}};
    unsigned along = CUCOREI_VECTOR * divide(&self.run, reading->per_run);
    if (index < reading->loads) self.left = (int)(reading->run - along);
    self.at.global = skew + along;
    self.at.shared = image + skew + along;
    return self;
}

/* Gives where a vector starts in the source. That wraps if it is before the view. */
HELPER unsigned long long start_of(tile self, wanted which, unsigned skew) {
    return (unsigned long long)(self.first - skew + (int)(which.at.global & ~15u));
}

/* Reads a vector that lies across an end of the view by bytes, to touch nothing outside it. */
HELPER void read_at_edge(tile self, wanted which, unsigned skew, bool converts) {
    walk(&self.plan->reading.runs, which.run, &which.at);
    unsigned long long from = start_of(self, which, skew);
    ROLLED for (unsigned i = 0; i < CUCOREI_VECTOR; i++) {
        unsigned to = (which.at.shared & ~15u) + i;
        if (from + i >= self.plan->reading.end) continue;
        store_shared(converts ? to : swizzle(self.plan, to), load(self.source + (from + i), 1), 1);
    }
}

/* Fills the image and the tables. The tables are made while the loads are in flight. */
HELPER void read_tile(tile self, bool converts, unsigned thread, unsigned threads) {
    const cucorei_tile_plan *plan = self.plan;
    const cucorei_tile_reading *reading = &plan->reading;
    const unsigned none = ~0u;
    unsigned skew =
        (unsigned)((unsigned long long)self.source + (unsigned long long)self.first) % 16;
    unsigned image = shared_start() + (converts ? plan->unconverted : 0);
    unsigned at_edge = 0; /* It has a bit for each of the thread's vectors. */
    unsigned places[CUCOREI_TILE_LOADS];
    wanted wants[CUCOREI_TILE_LOADS];
    vector values[CUCOREI_TILE_LOADS];

    UNROLLED for (unsigned i = 0; i < CUCOREI_TILE_LOADS; i++) {
        wants[i] = want(reading, thread + i * threads, skew, image);
    }
    ROLLED for (int a = 0; a < reading->runs.count; a++) {
        cucorei_digit digit = reading->runs.of[a];
        UNROLLED for (unsigned i = 0; i < CUCOREI_TILE_LOADS; i++) {
            walk_digit(digit, &wants[i].run, &wants[i].at);
        }
    }
    UNROLLED for (unsigned i = 0; i < CUCOREI_TILE_LOADS; i++) {
        unsigned long long from = start_of(self, wants[i], skew);
        bool touches_run = wants[i].left + (int)(wants[i].at.global % CUCOREI_VECTOR) > 0;
        bool is_whole = from < reading->end_of_whole;
        if (touches_run && is_whole) values[i] = load(self.source + from, CUCOREI_VECTOR);
        places[i] = touches_run && is_whole ? wants[i].at.shared : none;
        at_edge |= (unsigned)(touches_run && !is_whole) << i;
    }

    make_tables(self, plan->origin + (skew >> self.source_log << self.target_log), thread, threads);
    UNROLLED for (unsigned i = 0; i < CUCOREI_TILE_LOADS; i++) {
        if (places[i] == none) continue;
        /* nvcc 13.0 never finishes if this rounding is done in the loop above. */
        unsigned at = places[i] & ~15u;
        if (converts)
            store_shared(at, values[i], CUCOREI_VECTOR);
        else
            store_in_image(plan, at, values[i]);
    }
    if (!converts && !self.source && !thread)
        store_in_image(plan, image, vector_of_fill(&plan->value));
    ROLLED for (unsigned index = thread; at_edge; at_edge >>= 1, index += threads) {
        if (at_edge & 1) read_at_edge(self, want(reading, index, skew, image), skew, converts);
    }
}

/* ---- Converting. That takes four elements at a time, and the gaps along with the rest. ---- */

/* Joins elements of 1, 2 or 4 bytes into a word. */
HELPER unsigned pack(const unsigned *elements, int log) {
    if (log == 2) return elements[0];
    if (log == 1) return join(elements[0], elements[1], 2);
    return join(join(elements[0], elements[1], 1), join(elements[2], elements[3], 1), 2);
}

HELPER void load_group(unsigned at, int log, unsigned long long elements[4]) {
    vector all = load_shared(at, log < 2 ? 4 << log : CUCOREI_VECTOR);
    vector more = log == 3 ? load_shared(at + CUCOREI_VECTOR, CUCOREI_VECTOR) : all;
    UNROLLED for (int i = 0; i < 4; i++) {
        const unsigned *pair = (i < 2 ? all.words : more.words) + 2 * (i % 2);
        if (log == 0) elements[i] = all.words[0] >> 8 * i & 0xFF;
        if (log == 1) elements[i] = all.words[i / 2] >> 16 * (i % 2) & 0xFFFF;
        if (log == 2) elements[i] = all.words[i];
        if (log == 3) elements[i] = pair[0] | (unsigned long long)pair[1] << 32;
    }
}

HELPER void store_group(const cucorei_tile_plan *plan, unsigned at, int log,
                        const unsigned long long elements[4]) {
    unsigned low[4];
    UNROLLED for (unsigned i = 0; i < 4; i++) {
        low[i] = (unsigned)elements[i];
        vector both = vector_of(low[i], (unsigned)(elements[i] >> 32), 0, 0);
        if (log == 3) store_shared(swizzle(plan, at + 8 * i), both, 8);
    }
    if (log == 2) store_in_image(plan, at, vector_of(low[0], low[1], low[2], low[3]));
    if (log == 1) store_shared(swizzle(plan, at + 4), vector_of(pack(low + 2, 1), 0, 0, 0), 4);
    if (log <= 1) store_shared(swizzle(plan, at), vector_of(pack(low, log), 0, 0, 0), 4);
}

HELPER void convert_tile(const cucorei_tile_plan *plan, int from, int to, unsigned thread,
                         unsigned threads) {
    int source_log = cucorei_element_log(from), target_log = cucorei_element_log(to);
    ROLLED for (unsigned group = thread; group < plan->groups; group += threads) {
        unsigned long long elements[4] = {0, 0, 0, 0};
        load_group(shared_start() + plan->unconverted + (4 * group << source_log), source_log,
                   elements);
        UNROLLED for (int i = 0; i < 4; i++) {
            elements[i] = cucorei_element_convert(elements[i], from, to);
        }
        store_group(plan, shared_start() + (4 * group << target_log), target_log, elements);
    }
}

/* ---- Writing ---- */

/* Picks the elements of one vector from the image. */
HELPER vector pick_vector(const cucorei_tile_plan *plan, const unsigned *columns, unsigned row,
                          int log) {
    unsigned elements[CUCOREI_VECTOR];
    vector value;
    if (log == 4) return load_shared(swizzle(plan, columns[0] + row), CUCOREI_VECTOR);
    if (log == 3) {
        vector low = load_shared(swizzle(plan, columns[0] + row), 8);
        vector high = load_shared(swizzle(plan, columns[1] + row), 8);
        return vector_of(low.words[0], low.words[1], high.words[0], high.words[1]);
    }
    UNROLLED for (int i = 0; i < CUCOREI_VECTOR >> log; i++) {
        elements[i] = load_shared(swizzle(plan, columns[i] + row), 1 << log).words[0];
    }
    UNROLLED for (int i = 0; i < 4; i++) value.words[i] = pack(elements + (4 * i >> log), log);
    return value;
}

/* A thread writes vector number `lane` of each of its rows. It keeps that vector's columns in
 * registers, and looks them up again only for a row with another alignment. `log` is a constant. */
HELPER void write_vectors(tile self, unsigned row, unsigned lane, int log) {
    const cucorei_tile_writing *writing = &self.plan->writing;
    const unsigned per_vector = (unsigned)CUCOREI_VECTOR >> log;
    unsigned known_head = ~0u;
    unsigned columns[CUCOREI_VECTOR] = {0};
    ROLLED for (; row < writing->rows; row += writing->rows_at_once) {
        row_entry entry = load_row(self.plan, row);
        unsigned column = entry.head + lane * per_vector;
        if (column + per_vector > entry.length) continue;
        if (entry.head != known_head) {
            unsigned window = column_entry(self.plan, lane * per_vector, log) + 2 * entry.head;
            UNROLLED for (unsigned i = 0; i < per_vector; i++) {
                columns[i] = load_column(window + 2 * i);
            }
            known_head = entry.head;
        }
        store(self.target + (entry.start.global + (column << log)),
              pick_vector(self.plan, columns, entry.start.shared, log), CUCOREI_VECTOR);
    }
}

/* Writes an element from before a stretch's first aligned vector, or from after its last. If the
 * rows have no vectors, every element is a single. */
HELPER void write_single(tile self, unsigned index) {
    const cucorei_tile_writing *writing = &self.plan->writing;
    int log = self.target_log;
    unsigned column = divide(&index, writing->singles);
    unsigned first_row = index * writing->joined;
    row_entry entry = load_row(self.plan, first_row);
    if (writing->lanes.value && column >= entry.head) {
        column -= entry.head;
        entry = load_row(self.plan, first_row + writing->joined - 1);
        unsigned in_vectors = (entry.length - entry.head) & (0 - (16u >> log));
        column += entry.head + in_vectors;
    }
    if (column >= entry.length) return;
    unsigned from = load_column(column_entry(self.plan, column, log)) + entry.start.shared;
    store(self.target + (entry.start.global + column * writing->step),
          load_shared(swizzle(self.plan, from), 1 << log), 1 << log);
}

HELPER void write_tile(tile self, unsigned thread, unsigned threads) {
    const cucorei_tile_writing *writing = &self.plan->writing;
    unsigned row = thread;
    unsigned lane = divide(&row, writing->lanes);
    if (row < writing->rows_at_once) {
        if (self.target_log == 0) write_vectors(self, row, lane, 0);
        if (self.target_log == 1) write_vectors(self, row, lane, 1);
        if (self.target_log == 2) write_vectors(self, row, lane, 2);
        if (self.target_log == 3) write_vectors(self, row, lane, 3);
        if (self.target_log == 4) write_vectors(self, row, lane, 4);
    }
    ROLLED for (unsigned index = thread; index < writing->all_singles; index += threads) {
        write_single(self, index);
    }
}
