#include "internal.h"

/* ---- ELF files: cubins, and the host's object files ----
 *
 * NVIDIA's tools follow every offset and index in such a file without looking. cucorei_elf_check
 * therefore follows them first. The other functions here rely on that check. */

/* The sizes and field offsets of the 64-bit format. */
enum {
    CUCOREI_ELF_HEADER_SIZE = 64,
    CUCOREI_ELF_ABI_VERSION_AT = 8,         /* e_ident[EI_ABIVERSION] */
    CUCOREI_ELF_TYPE_AT = 16,               /* e_type */
    CUCOREI_ELF_MACHINE_AT = 18,            /* e_machine */
    CUCOREI_ELF_PROGRAM_TABLE_AT = 32,      /* e_phoff */
    CUCOREI_ELF_SECTION_TABLE_AT = 40,      /* e_shoff */
    CUCOREI_ELF_FLAGS_AT = 48,              /* e_flags */
    CUCOREI_ELF_PROGRAM_ENTRY_SIZE_AT = 54, /* e_phentsize */
    CUCOREI_ELF_PROGRAM_COUNT_AT = 56,      /* e_phnum */
    CUCOREI_ELF_SECTION_ENTRY_SIZE_AT = 58, /* e_shentsize */
    CUCOREI_ELF_SECTION_COUNT_AT = 60,      /* e_shnum */
    CUCOREI_ELF_NAMES_SECTION_AT = 62,      /* e_shstrndx */
    CUCOREI_ELF_SECTION_ENTRY_SIZE = 64,
    /* Indices of sections from this one on have special meanings. */
    CUCOREI_ELF_FIRST_RESERVED_INDEX = 0xFF00
};

/* These are types of sections. From sm_100 on, a cubin has its code in a second form, with a second
 * set of tables. */
enum {
    CUCOREI_ELF_BYTES = 1,
    CUCOREI_ELF_STRINGS = 3,
    CUCOREI_ELF_RELOCATIONS = 4,
    CUCOREI_ELF_NOTE = 7,
    CUCOREI_ELF_NO_BYTES = 8,
    CUCOREI_ELF_SHORT_RELOCATIONS = 9,
    CUCOREI_CUBIN_CALLS = 0x70000001,
    CUCOREI_CUBIN_GLOBAL = 0x70000007,
    CUCOREI_CUBIN_FIRST_VALUES = 0x70000008,
    CUCOREI_CUBIN_SECOND_CODE = 0x70000016,
    CUCOREI_CUBIN_SECOND_RELOCATIONS = 0x70000082,
    CUCOREI_CUBIN_SECOND_INFO = 0x70000083,
    CUCOREI_CUBIN_SECOND_SYMBOLS = 0x70000085
};

/* One entry of the section table, as it is stored. */
typedef struct cucorei_elf_entry {
    uint32_t name_at, type;
    uint64_t flags, address, offset, size;
    uint32_t link, info;
    uint64_t alignment, item_size;
} cucorei_elf_entry;

static cucorei_elf_entry cucorei_elf_get_entry(cucorei_bytes image, uint64_t index) {
    cucorei_elf_entry entry;
    uint64_t table = cucorei_bytes_read_uint(image, CUCOREI_ELF_SECTION_TABLE_AT, 8);
    memcpy(&entry, image.data + table + index * sizeof entry, sizeof entry);
    return entry;
}

/* Returns the number of bytes that a section has in the file. NVIDIA's own writable sections, such
 * as shared memory, have a size but no bytes, unless they are a variable's first value. */
static uint64_t cucorei_elf_stored_size(const cucorei_elf_entry *entry) {
    enum { FIRST_VENDOR_TYPE = 0x70000000, WRITABLE = 1 };
    bool is_only_room = entry->type >= FIRST_VENDOR_TYPE && entry->flags & WRITABLE &&
                        entry->type != CUCOREI_CUBIN_FIRST_VALUES;
    return !entry->type || entry->type == CUCOREI_ELF_NO_BYTES || is_only_room ? 0 : entry->size;
}

static cucorei_bytes cucorei_elf_entry_bytes(cucorei_bytes image, const cucorei_elf_entry *entry) {
    uint64_t size = cucorei_elf_stored_size(entry);
    return cucorei_bytes_at(size ? image.data + entry->offset : image.data, size);
}

/* A count or an index that is too large for the header is stored in the first section's entry. */
CUCOREI_SHARED uint64_t cucorei_elf_count_sections(cucorei_bytes image) {
    uint64_t count = cucorei_bytes_read_uint(image, CUCOREI_ELF_SECTION_COUNT_AT, 2);
    return count ? count : (uint32_t)cucorei_elf_get_entry(image, 0).size;
}

static uint64_t cucorei_elf_names_section(cucorei_bytes image) {
    uint64_t index = cucorei_bytes_read_uint(image, CUCOREI_ELF_NAMES_SECTION_AT, 2);
    return index == UINT16_MAX ? cucorei_elf_get_entry(image, 0).link : index;
}

CUCOREI_SHARED cucorei_elf_section cucorei_elf_get_section(cucorei_bytes image, uint64_t index) {
    cucorei_elf_entry entry = cucorei_elf_get_entry(image, index);
    cucorei_elf_entry names = cucorei_elf_get_entry(image, cucorei_elf_names_section(image));
    cucorei_elf_section section = {(const char *)image.data + names.offset + entry.name_at,
                                   entry.type, entry.link, cucorei_elf_entry_bytes(image, &entry)};
    return section;
}

CUCOREI_SHARED cucorei_elf_symbol cucorei_elf_get_symbol(cucorei_bytes table, size_t at) {
    enum { NAME_AT = 0, INFO_AT = 4, SECTION_AT = 6 };
    cucorei_elf_symbol symbol = {cucorei_bytes_read_uint(table, at + NAME_AT, 4),
                                 cucorei_bytes_read_uint(table, at + SECTION_AT, 2),
                                 (unsigned)table.data[at + INFO_AT] >> 4};
    if (symbol.section >= CUCOREI_ELF_FIRST_RESERVED_INDEX) symbol.section = 0;
    return symbol;
}

CUCOREI_SHARED bool cucorei_cubin_next_attribute(cucorei_bytes *rest,
                                                 cucorei_cubin_attribute *attribute) {
    /* Each starts with its format, its id, and two bytes that are its value or the value's size. */
    enum { HEAD_SIZE = 4, FORMAT_WITH_SIZE = 4 };
    if (rest->size < HEAD_SIZE || !rest->data[0] || rest->data[0] > FORMAT_WITH_SIZE) return false;
    bool has_size = rest->data[0] == FORMAT_WITH_SIZE;
    size_t size = has_size ? cucorei_bytes_read_uint(*rest, 2, 2) : 0;
    if (!cucorei_bytes_have_range(*rest, HEAD_SIZE, size)) return false;
    attribute->id = rest->data[1];
    attribute->value = has_size ? cucorei_bytes_at(rest->data + HEAD_SIZE, size)
                                : cucorei_bytes_at(rest->data + 2, 2);
    *rest = cucorei_bytes_at(rest->data + HEAD_SIZE + size, rest->size - HEAD_SIZE - size);
    return true;
}

/* ---- Checking ---- */

/* Returns the size of the string table with this index, or 0 if that section is no such table. */
static uint64_t cucorei_elf_measure_strings(cucorei_bytes image, uint64_t index) {
    if (index >= cucorei_elf_count_sections(image)) return 0;
    cucorei_elf_entry entry = cucorei_elf_get_entry(image, index);
    bool is_table = entry.type == CUCOREI_ELF_STRINGS && entry.size;
    return is_table && !image.data[entry.offset + entry.size - 1] ? entry.size : 0;
}

static bool cucorei_elf_holds_symbols(const cucorei_elf_entry *entry) {
    return entry->type == CUCOREI_ELF_SYMBOLS || entry->type == CUCOREI_CUBIN_SECOND_SYMBOLS;
}

static bool cucorei_elf_symbols_are_sound(cucorei_bytes image, const cucorei_elf_entry *entry) {
    cucorei_bytes table = cucorei_elf_entry_bytes(image, entry);
    uint64_t strings_size = cucorei_elf_measure_strings(image, entry->link);
    uint64_t sections = cucorei_elf_count_sections(image);
    if (entry->item_size != CUCOREI_ELF_SYMBOL_SIZE || table.size % entry->item_size) return false;
    for (size_t at = 0; at < table.size; at += CUCOREI_ELF_SYMBOL_SIZE) {
        cucorei_elf_symbol symbol = cucorei_elf_get_symbol(table, at);
        if (symbol.name_at >= strings_size || symbol.section >= sections) return false;
    }
    return true;
}

static bool cucorei_cubin_attributes_are_sound(cucorei_bytes rest) {
    cucorei_cubin_attribute attribute;
    while (cucorei_cubin_next_attribute(&rest, &attribute)) continue;
    return !rest.size;
}

/* Returns what is wrong with a section, as the end of a sentence, or NULL if nothing is. The bytes
 * of every section must be known to lie within the image. */
static const char *cucorei_elf_find_damage(cucorei_bytes image, uint64_t index) {
    uint64_t count = cucorei_elf_count_sections(image);
    cucorei_elf_entry entry = cucorei_elf_get_entry(image, index);
    cucorei_elf_entry next = cucorei_elf_get_entry(image, CUCOREI_MIN(index + 1, count - 1));
    if (entry.name_at >= cucorei_elf_measure_strings(image, cucorei_elf_names_section(image)))
        return "has no name";
    if (entry.alignment & (entry.alignment - 1)) return "has an impossible alignment";
    if (cucorei_elf_stored_size(&next) && next.offset > entry.offset &&
        next.offset - entry.offset < cucorei_elf_stored_size(&entry))
        return "overlaps the next";
    if (cucorei_elf_holds_symbols(&entry) && !cucorei_elf_symbols_are_sound(image, &entry))
        return "has bad symbols";
    bool holds_attributes =
        entry.type == CUCOREI_CUBIN_INFO || entry.type == CUCOREI_CUBIN_SECOND_INFO;
    if (holds_attributes && !cucorei_elf_is_for_host(image) &&
        !cucorei_cubin_attributes_are_sound(cucorei_elf_entry_bytes(image, &entry)))
        return "has bad attributes";
    return NULL;
}

/* Fails if find_damage has something to say about any section. */
static cucore_status cucorei_elf_refuse_damage(cucorei_bytes image,
                                               const char *(*find_damage)(cucorei_bytes,
                                                                          uint64_t)) {
    for (uint64_t i = 0; i < cucorei_elf_count_sections(image); i++) {
        const char *damage = find_damage(image, i);
        if (damage)
            return CUCOREI_INVALID("the image is damaged: its section %llu %s",
                                   (unsigned long long)i, damage);
    }
    return CUCORE_OK;
}

static cucore_status cucorei_elf_check_sections(cucorei_bytes image) {
    const uint64_t entry_size = CUCOREI_ELF_SECTION_ENTRY_SIZE;
    uint64_t table = cucorei_bytes_read_uint(image, CUCOREI_ELF_SECTION_TABLE_AT, 8);
    bool has_table =
        table && cucorei_bytes_read_uint(image, CUCOREI_ELF_SECTION_ENTRY_SIZE_AT, 2) == entry_size;
    if (has_table)
        CUCOREI_TRY(cucorei_image_check_range(image, table, entry_size, "section table"));
    uint64_t count = has_table ? cucorei_elf_count_sections(image) : 0;
    if (!count) return CUCOREI_INVALID("the image is damaged: it has no ELF section table");
    CUCOREI_TRY(cucorei_image_check_range(image, table, count * entry_size, "section table"));
    for (uint64_t i = 0; i < count; i++) {
        cucorei_elf_entry entry = cucorei_elf_get_entry(image, i);
        uint64_t size = cucorei_elf_stored_size(&entry);
        if (size) CUCOREI_TRY(cucorei_image_check_range(image, entry.offset, size, "section"));
    }
    return cucorei_elf_refuse_damage(image, cucorei_elf_find_damage);
}

CUCOREI_SHARED cucore_status cucorei_elf_check(cucorei_bytes image) {
    if (!cucorei_bytes_start_with(image, CUCOREI_ELF_MAGIC "\2\1"))
        return CUCOREI_INVALID(
            "these %zu bytes are no cubin: they do not start as a 64-bit ELF file "
            "does; for PTX text, the kind is CUCORE_CODE_PTX",
            image.size);
    CUCOREI_TRY(cucorei_image_check_range(image, 0, CUCOREI_ELF_HEADER_SIZE, "header"));
    uint64_t table = cucorei_bytes_read_uint(image, CUCOREI_ELF_PROGRAM_TABLE_AT, 8);
    uint64_t entry_size = cucorei_bytes_read_uint(image, CUCOREI_ELF_PROGRAM_ENTRY_SIZE_AT, 2);
    uint64_t count = cucorei_bytes_read_uint(image, CUCOREI_ELF_PROGRAM_COUNT_AT, 2);
    CUCOREI_TRY(cucorei_image_check_range(image, table, count * entry_size, "program table"));
    return cucorei_elf_check_sections(image);
}

/* ---- Checking what only a linker looks at ----
 *
 * Code that is merely loaded is not held to these rules. NVIDIA's own has stale indices there. */

static bool cucorei_elf_relocations_are_sound(cucorei_bytes image, const cucorei_elf_entry *entry,
                                              uint64_t item_size) {
    enum { SYMBOL_AT = 12 };
    cucorei_bytes table = cucorei_elf_entry_bytes(image, entry);
    cucorei_elf_entry symbols = cucorei_elf_get_entry(image, entry->link);
    if (entry->item_size != item_size || table.size % item_size) return false;
    if (!cucorei_elf_holds_symbols(&symbols)) return false;
    for (size_t at = 0; at < table.size; at += item_size) {
        uint64_t symbol = cucorei_bytes_read_uint(table, at + SYMBOL_AT, 4);
        if (symbol >= symbols.size / CUCOREI_ELF_SYMBOL_SIZE) return false;
    }
    return true;
}

/* Returns whether a section of a relocatable cubin has the type that goes with its name. */
static bool cucorei_cubin_type_fits_name(cucorei_elf_section section) {
    /* The first prefix that fits decides. */
    static const struct {
        const char *prefix;
        uint32_t type;
    } known[] = {
        {".text.", CUCOREI_ELF_BYTES},        {".note.", CUCOREI_ELF_NOTE},
        {".nv.info", CUCOREI_CUBIN_INFO},     {".nv.global.init", CUCOREI_CUBIN_FIRST_VALUES},
        {".nv.global", CUCOREI_CUBIN_GLOBAL}, {".nv.capmerc.", CUCOREI_CUBIN_SECOND_CODE}};
    for (size_t i = 0; i < CUCOREI_COUNT(known); i++)
        if (strncmp(section.name, known[i].prefix, strlen(known[i].prefix)) == 0)
            return section.type == known[i].type;
    return true;
}

/* Returns what a linker would trip over in a section of a checked cubin, or NULL. */
static const char *cucorei_cubin_find_damage_for_link(cucorei_bytes image, uint64_t index) {
    enum { EXECUTABLE = 4, SYMBOL_IN_INFO = 0xFFFFFF };
    uint64_t count = cucorei_elf_count_sections(image);
    cucorei_elf_entry entry = cucorei_elf_get_entry(image, index);
    cucorei_elf_section section = cucorei_elf_get_section(image, index);
    uint64_t relocation_size = entry.type == CUCOREI_ELF_SHORT_RELOCATIONS ? 16 : 0;
    if (entry.type == CUCOREI_ELF_RELOCATIONS || entry.type == CUCOREI_CUBIN_SECOND_RELOCATIONS)
        relocation_size = 24;
    /* The info of code and of a table of symbols is about a symbol, and a note may have none. */
    bool info_is_a_section = !(entry.flags & EXECUTABLE) && !cucorei_elf_holds_symbols(&entry) &&
                             entry.type != CUCOREI_CUBIN_SECOND_CODE &&
                             entry.type != CUCOREI_ELF_NOTE;
    if (entry.link >= count || (info_is_a_section && entry.info >= count))
        return "refers to a section that is not there";
    if (relocation_size && !cucorei_elf_relocations_are_sound(image, &entry, relocation_size))
        return "has bad relocations";
    if (!index) return entry.type ? "has a type" : NULL;
    if (entry.size && entry.type != CUCOREI_ELF_STRINGS && !entry.alignment)
        return "has no alignment";
    if (entry.type == CUCOREI_CUBIN_CALLS && entry.item_size != 8)
        return "has items of a wrong size";
    uint64_t symbols = cucorei_elf_get_entry(image, entry.link).size / CUCOREI_ELF_SYMBOL_SIZE;
    if (entry.flags & EXECUTABLE && (entry.info & SYMBOL_IN_INFO) >= symbols)
        return "is the code of no symbol";
    if (entry.name_at && section.name[-1]) return "has only the end of a name";
    return cucorei_cubin_type_fits_name(section) ? NULL : "has the wrong type";
}

CUCOREI_SHARED cucore_status cucorei_cubin_check_for_link(cucorei_bytes image) {
    return cucorei_elf_refuse_damage(image, cucorei_cubin_find_damage_for_link);
}

/* ---- What the header says ---- */

CUCOREI_SHARED bool cucorei_elf_is_for_host(cucorei_bytes image) {
    enum { MACHINE_CUDA = 190 };
    return image.size >= CUCOREI_ELF_HEADER_SIZE &&
           cucorei_bytes_read_uint(image, CUCOREI_ELF_MACHINE_AT, 2) != MACHINE_CUDA;
}

CUCOREI_SHARED bool cucorei_elf_is_relocatable(cucorei_bytes image) {
    enum { TYPE_RELOCATABLE = 1 };
    return image.size >= CUCOREI_ELF_HEADER_SIZE &&
           cucorei_bytes_read_uint(image, CUCOREI_ELF_TYPE_AT, 2) == TYPE_RELOCATABLE;
}

/* The two versions of the cubin's format. CUDA 12 uses the new one from sm_100 on, and CUDA 13
 * always does. */
enum { CUCOREI_CUBIN_OLD_ABI = 7, CUCOREI_CUBIN_NEW_ABI = 8 };

/* Returns whether the attributes of a cubin from CUDA 13 say that it is for exactly one chip. */
static bool cucorei_cubin_says_specific(cucorei_bytes image) {
    enum { TYPE_COMPATIBILITY = 0x70000086, IS_SPECIFIC = 9 };
    cucorei_cubin_attribute attribute;
    for (uint64_t i = 0; i < cucorei_elf_count_sections(image); i++) {
        cucorei_elf_section section = cucorei_elf_get_section(image, i);
        if (section.type != TYPE_COMPATIBILITY) continue;
        while (cucorei_cubin_next_attribute(&section.bytes, &attribute))
            if (attribute.id == IS_SPECIFIC && attribute.value.size)
                return attribute.value.data[0] != 0;
    }
    return false;
}

CUCOREI_SHARED cucorei_arch cucorei_cubin_get_arch(cucorei_bytes image) {
    enum { SPECIFIC_BIT = 8 };
    const unsigned char *flags = image.data + CUCOREI_ELF_FLAGS_AT;
    cucorei_arch arch = {0, '\0'};
    if (image.data[CUCOREI_ELF_ABI_VERSION_AT] == CUCOREI_CUBIN_OLD_ABI) {
        arch.number = flags[0];
        if (flags[1] & SPECIFIC_BIT) arch.suffix = 'a';
    } else if (image.data[CUCOREI_ELF_ABI_VERSION_AT] == CUCOREI_CUBIN_NEW_ABI) {
        arch.number = flags[1];
        if (flags[0] & SPECIFIC_BIT || cucorei_cubin_says_specific(image)) arch.suffix = 'a';
    }
    return arch;
}

CUCOREI_SHARED bool cucorei_cubin_needs_cuda_13(cucorei_bytes image) {
    return image.data[CUCOREI_ELF_ABI_VERSION_AT] == CUCOREI_CUBIN_NEW_ABI &&
           cucorei_cubin_get_arch(image).number < 100;
}
