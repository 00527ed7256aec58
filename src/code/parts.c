#include "internal.h"

/* ---- The parts of an image ----
 *
 * A part is the code for one architecture: a cubin, PTX or LTO-IR. Each of those is an image with
 * one part. A fatbin has several, an object file has fatbins in its sections, and a static library
 * has object files. One walk through all of these serves to check an image, to list its
 * architectures, and to read about its kernels. The walk checks each container as it goes. */

typedef struct cucorei_part_walk {
    cucorei_part_visitor visit;
    void *argument;
    bool is_in_linked_object; /* It is in the fatbin of an object that was compiled without -dc. */
} cucorei_part_walk;

/* Returns the architecture in the .target line of PTX that a NUL ends. */
static cucorei_arch cucorei_ptx_get_arch(const char *at) {
    cucorei_arch arch = {0, '\0'};
    bool is_after_target = false;
    for (size_t length = cucorei_ptx_next_token(&at); length;
         length = cucorei_ptx_next_token(&at)) {
        bool is_arch = strncmp(at, "sm_", 3) == 0 || strncmp(at, "compute_", 8) == 0;
        if (is_after_target && is_arch) return cucorei_arch_parse(strchr(at, '_') + 1);
        if (*at == '.') is_after_target = cucorei_word_is(at, length, ".target");
        at += length;
    }
    return arch;
}

/* LTO-IR starts with a header that says where a list of tagged numbers is. The first of those is
 * the architecture, times ten. */
static cucorei_arch cucorei_ltoir_get_arch(cucorei_bytes image) {
    enum { LIST_OFFSET_AT = 12, ARCH_TAG = 1 };
    cucorei_arch arch = {0, '\0'};
    if (!cucorei_bytes_have_range(image, LIST_OFFSET_AT, 2)) return arch;
    uint64_t list = cucorei_bytes_read_uint(image, LIST_OFFSET_AT, 2);
    if (cucorei_bytes_have_range(image, list, 4) &&
        cucorei_bytes_read_uint(image, list, 2) == ARCH_TAG)
        arch.number = (unsigned)cucorei_bytes_read_uint(image, list + 2, 2) / 10;
    return arch;
}

/* Visits one entry of a fatbin, given its header and its payload. */
static cucore_status cucorei_fatbin_visit_entry(const cucorei_part_walk *walk, cucorei_bytes header,
                                                cucorei_bytes payload) {
    enum { KIND_AT = 0, ARCH_AT = 28, FLAGS_AT = 40, SIZE_WITH_FLAGS = 48 };
    enum { KIND_PTX = 1, KIND_CUBIN = 2, KIND_LTOIR = 8 };
    enum { COMPRESSED = 0xF000, FOR_ONE_CHIP = 0x100000, FOR_A_FAMILY = 0x200000 };
    cucorei_image_part part = {CUCORE_CODE_CUBIN, {0, '\0'}, {NULL, 0}, walk->is_in_linked_object};
    if (header.size < SIZE_WITH_FLAGS) return CUCORE_OK;
    uint64_t kind = cucorei_bytes_read_uint(header, KIND_AT, 2);
    uint64_t flags = cucorei_bytes_read_uint(header, FLAGS_AT, 4);
    if (kind != KIND_PTX && kind != KIND_CUBIN && kind != KIND_LTOIR) return CUCORE_OK;
    if (kind != KIND_CUBIN) part.kind = kind == KIND_PTX ? CUCORE_CODE_PTX : CUCORE_CODE_LTOIR;
    part.arch.number = (unsigned)cucorei_bytes_read_uint(header, ARCH_AT, 2);
    if (flags & FOR_ONE_CHIP) part.arch.suffix = 'a';
    if (flags & FOR_A_FAMILY) part.arch.suffix = 'f';
    bool is_readable = kind == KIND_PTX ? memchr(payload.data, 0, payload.size) != NULL
                                        : cucorei_bytes_start_with(payload, CUCOREI_ELF_MAGIC);
    if (is_readable && !(flags & COMPRESSED)) part.bytes = payload;
    if (kind == KIND_CUBIN && part.bytes.size && !cucorei_elf_is_relocatable(payload))
        part.is_linked = true;
    return walk->visit(walk->argument, &part);
}

/* A fatbin is a header followed by a series of entries. The fatbin's header and each entry's header
 * give their own size and the size of the payload that follows them. *size receives the size of the
 * whole, since other bytes may follow it. */
static cucore_status cucorei_fatbin_walk(const cucorei_part_walk *walk, cucorei_bytes image,
                                         size_t *size) {
    enum { MIN_HEADER_SIZE = 16, HEADER_SIZE_AT = 6, ENTRY_HEADER_SIZE_AT = 4, PAYLOAD_AT = 8 };
    if (!cucorei_bytes_start_with(image, CUCOREI_FATBIN_MAGIC))
        return CUCOREI_INVALID("these %zu bytes are no fatbin: its magic number is missing",
                               image.size);
    CUCOREI_TRY(cucorei_image_check_range(image, 0, MIN_HEADER_SIZE, "header"));
    uint64_t entry = cucorei_bytes_read_uint(image, HEADER_SIZE_AT, 2);
    uint64_t body_size = cucorei_bytes_read_uint(image, PAYLOAD_AT, 8);
    CUCOREI_TRY(cucorei_image_check_range(image, entry, body_size, "body"));
    image.size = entry + body_size;
    *size = CUCOREI_MAX(image.size, (size_t)MIN_HEADER_SIZE);
    while (entry < image.size) {
        CUCOREI_TRY(cucorei_image_check_range(image, entry, MIN_HEADER_SIZE, "entry"));
        uint64_t header_size = cucorei_bytes_read_uint(image, entry + ENTRY_HEADER_SIZE_AT, 4);
        uint64_t payload_size = cucorei_bytes_read_uint(image, entry + PAYLOAD_AT, 8);
        if (header_size < MIN_HEADER_SIZE)
            return CUCOREI_INVALID("the image is damaged: an entry has no header");
        CUCOREI_TRY(cucorei_image_check_range(image, entry + header_size, payload_size, "entry"));
        const unsigned char *header = image.data + entry;
        CUCOREI_TRY(
            cucorei_fatbin_visit_entry(walk, cucorei_bytes_at(header, header_size),
                                       cucorei_bytes_at(header + header_size, payload_size)));
        entry += header_size + payload_size;
    }
    return CUCORE_OK;
}

/* Walks a section of an object file if it has device code. Joining objects with `ld -r` leaves
 * several fatbins in one section, which zeros may separate. */
static cucore_status cucorei_object_walk_section(cucorei_part_walk *walk, const char *name,
                                                 cucorei_bytes rest) {
    /* COFF cuts a section's name off after 8 characters. */
    walk->is_in_linked_object = strncmp(name, ".nv_fatbin", 8) == 0;
    if (!walk->is_in_linked_object && strncmp(name, "__nv_relfatbin", 8) != 0) return CUCORE_OK;
    while (rest.size) {
        size_t size = 1;
        if (rest.data[0]) CUCOREI_TRY(cucorei_fatbin_walk(walk, rest, &size));
        rest = cucorei_bytes_at(rest.data + size, rest.size - size);
    }
    return CUCORE_OK;
}

static cucore_status cucorei_coff_walk(cucorei_part_walk *walk, cucorei_bytes image) {
    enum { HEADER_SIZE = 20, COUNT_AT = 2, EXTRA_SIZE_AT = 16 };
    enum { ENTRY_SIZE = 40, SIZE_AT = 16, OFFSET_AT = 20 };
    CUCOREI_TRY(cucorei_image_check_range(image, 0, HEADER_SIZE, "header"));
    uint64_t table = HEADER_SIZE + cucorei_bytes_read_uint(image, EXTRA_SIZE_AT, 2);
    uint64_t table_size = ENTRY_SIZE * cucorei_bytes_read_uint(image, COUNT_AT, 2);
    CUCOREI_TRY(cucorei_image_check_range(image, table, table_size, "section table"));
    for (uint64_t entry = table; entry < table + table_size; entry += ENTRY_SIZE) {
        uint64_t offset = cucorei_bytes_read_uint(image, entry + OFFSET_AT, 4);
        uint64_t size = offset ? cucorei_bytes_read_uint(image, entry + SIZE_AT, 4) : 0;
        const char *name = (const char *)image.data + entry;
        CUCOREI_TRY(cucorei_image_check_range(image, offset, size, "section"));
        cucorei_bytes bytes = cucorei_bytes_at(image.data + offset, size);
        /* A long name is stored elsewhere, so such a section is known by its contents. */
        if (*name == '/' && cucorei_bytes_start_with(bytes, CUCOREI_FATBIN_MAGIC))
            name = "__nv_relfatbin";
        CUCOREI_TRY(cucorei_object_walk_section(walk, name, bytes));
    }
    return CUCORE_OK;
}

static cucore_status cucorei_cubin_walk(const cucorei_part_walk *walk, cucorei_bytes image) {
    CUCOREI_TRY(cucorei_elf_check(image));
    cucorei_image_part part = {CUCORE_CODE_CUBIN, cucorei_cubin_get_arch(image), image,
                               !cucorei_elf_is_relocatable(image)};
    return walk->visit(walk->argument, &part);
}

static cucore_status cucorei_object_walk(cucorei_part_walk *walk, cucorei_bytes image) {
    if (cucorei_bytes_start_with(image, CUCOREI_COFF_MAGIC)) return cucorei_coff_walk(walk, image);
    if (!cucorei_bytes_start_with(image, CUCOREI_ELF_MAGIC))
        return CUCOREI_INVALID("these %zu bytes are no ELF or COFF object file", image.size);
    if (!cucorei_elf_is_for_host(image)) return cucorei_cubin_walk(walk, image);
    CUCOREI_TRY(cucorei_elf_check(image));
    for (uint64_t i = 0; i < cucorei_elf_count_sections(image); i++) {
        cucorei_elf_section section = cucorei_elf_get_section(image, i);
        CUCOREI_TRY(cucorei_object_walk_section(walk, section.name, section.bytes));
    }
    return CUCORE_OK;
}

/* A static library is a series of members. Each member has a header that gives its size in decimal,
 * and is padded to an even length. */
static cucore_status cucorei_archive_walk(cucorei_part_walk *walk, cucorei_bytes image) {
    enum { HEADER_SIZE = 60, SIZE_AT = 48, SIZE_DIGITS = 10 };
    if (!cucorei_bytes_start_with(image, CUCOREI_ARCHIVE_MAGIC))
        return CUCOREI_INVALID("these %zu bytes are no static library", image.size);
    for (uint64_t at = strlen(CUCOREI_ARCHIVE_MAGIC); at < image.size;) {
        char digits[SIZE_DIGITS + 1] = "";
        CUCOREI_TRY(cucorei_image_check_range(image, at, HEADER_SIZE, "member"));
        memcpy(digits, image.data + at + SIZE_AT, SIZE_DIGITS);
        uint64_t size = strtoull(digits, NULL, 10);
        at += HEADER_SIZE;
        CUCOREI_TRY(cucorei_image_check_range(image, at, size, "member"));
        cucorei_bytes member = cucorei_bytes_at(image.data + at, size);
        cucore_code_kind kind = cucorei_image_guess_kind(member);
        if (kind == CUCORE_CODE_OBJECT || kind == CUCORE_CODE_CUBIN)
            CUCOREI_TRY(cucorei_object_walk(walk, member));
        at += size + size % 2;
    }
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_image_each_part(cucore_code_kind kind, cucorei_bytes image,
                                                     cucorei_part_visitor visit, void *argument) {
    cucorei_part_walk walk = {visit, argument, false};
    cucorei_image_part whole = {kind, {0, '\0'}, image, false};
    size_t size = 0;
    if (kind == CUCORE_CODE_CUBIN) return cucorei_cubin_walk(&walk, image);
    if (kind == CUCORE_CODE_FATBIN) return cucorei_fatbin_walk(&walk, image, &size);
    if (kind == CUCORE_CODE_OBJECT) return cucorei_object_walk(&walk, image);
    if (kind == CUCORE_CODE_LIBRARY) return cucorei_archive_walk(&walk, image);
    if (kind == CUCORE_CODE_LTOIR && !cucorei_bytes_start_with(image, CUCOREI_LTOIR_MAGIC))
        return CUCOREI_INVALID("these %zu bytes are no LTO-IR: its magic number is missing",
                               image.size);
    whole.arch = kind == CUCORE_CODE_PTX ? cucorei_ptx_get_arch((const char *)image.data)
                                         : cucorei_ltoir_get_arch(image);
    return visit(argument, &whole);
}

CUCOREI_SHARED cucore_status cucorei_code_each_part(const cucore_code *code,
                                                    cucorei_part_visitor visit, void *argument) {
    if (!code->bytes) return CUCORE_OK;
    return cucorei_image_each_part(code->kind, cucorei_bytes_at(code->bytes, code->size), visit,
                                   argument);
}
