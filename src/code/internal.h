#pragma once
#include "code.h"
#include "compile.h"
#include "kernel.h"
#include "args.h"
#include "launch.h"
#include "inspect.h"
#include "../base/internal.h"
#include "../driver/internal.h"
#include "../device/internal.h"
#include "../memory/internal.h"

/* The code layer: compiling, linking and loading object code, and launching its kernels.
 *
 * Code needs no driver until it is first loaded, and a kernel needs no context until it is first
 * launched in one. It then gets a binding for that context, with all the limits that a launch
 * checks. Bindings are only ever added, so a launch takes no lock. */

/* ---- Checking images and text (image.c) ---- */

/* A borrowed, read-only run of bytes. */
typedef struct cucorei_bytes {
    const unsigned char *data;
    size_t size;
} cucorei_bytes;

/* Wraps an address and a size, without copying the bytes. */
CUCOREI_SHARED cucorei_bytes cucorei_bytes_at(const void *data, size_t size);

/* Returns whether the bytes begin with the characters of prefix. */
CUCOREI_SHARED bool cucorei_bytes_start_with(cucorei_bytes bytes, const char *prefix);

/* Returns whether the `size` bytes from `offset` all lie within `bytes`. No values can make the
 * check overflow. */
CUCOREI_SHARED bool cucorei_bytes_have_range(cucorei_bytes bytes, uint64_t offset, uint64_t size);

/* Reads a little-endian integer of `width` bytes, at most 8. The caller must have checked that it
 * lies within `bytes`. */
CUCOREI_SHARED uint64_t cucorei_bytes_read_uint(cucorei_bytes bytes, uint64_t offset,
                                                unsigned width);

/* Fails unless the range lies within the image. `part` says what the range is, for the message. */
CUCOREI_SHARED cucore_status cucorei_image_check_range(cucorei_bytes image, uint64_t offset,
                                                       uint64_t size, const char *part);

/* Each kind of binary image starts with one of these. */
#define CUCOREI_ELF_MAGIC "\177ELF"
#define CUCOREI_COFF_MAGIC "\x64\x86"
#define CUCOREI_FATBIN_MAGIC "\x50\xED\x55\xBA"
#define CUCOREI_ARCHIVE_MAGIC "!<arch>\n"
#define CUCOREI_LTOIR_MAGIC "\xED\x43\x4E\x7F"

/* This byte order mark can start a text file. */
#define CUCOREI_BOM_UTF8 "\xEF\xBB\xBF"

/* Returns whether text starts with a byte order mark of UTF-16, in either order of bytes. */
CUCOREI_SHARED bool cucorei_text_has_utf16_bom(cucorei_bytes text);

/* Refuses text that is UTF-16 or whose lines end in CR alone. Also advances *text past a UTF-8 byte
 * order mark, which editors add and the driver refuses. `what` says what the text is, for the
 * message. */
CUCOREI_SHARED cucore_status cucorei_text_check_encoding(cucorei_bytes *text, const char *what);

/* Returns the part of a string after its UTF-8 byte order mark, or the whole string if it has
 * none. */
CUCOREI_SHARED const char *cucorei_text_skip_bom(const char *text);

/* Fails if size is more than CUCORE_MAX_CODE_SIZE. `what` says what has that size, for the
 * message. */
CUCOREI_SHARED cucore_status cucorei_code_check_size(size_t size, const char *what);

/* Advances *text past white space and comments to the next token of PTX, which is a word, a string
 * or a punctuation mark. Returns the token's length, or 0 at the end of the text. */
CUCOREI_SHARED size_t cucorei_ptx_next_token(const char **text);

/* Returns whether a token of that length is exactly `word`. */
CUCOREI_SHARED bool cucorei_word_is(const char *token, size_t length, const char *word);

/* Returns the kind that an image's first bytes say. If they say none, the result is PTX. */
CUCOREI_SHARED cucore_code_kind cucorei_image_guess_kind(cucorei_bytes image);

/* Returns what a message calls a kind of code, such as "a cubin". */
CUCOREI_SHARED const char *cucorei_code_kind_describe(cucore_code_kind kind);

/* Returns whether the driver can load code of this kind. The other kinds must be linked first. */
static inline bool cucorei_code_kind_loads(cucore_code_kind kind) {
    return kind == CUCORE_CODE_CUBIN || kind == CUCORE_CODE_PTX || kind == CUCORE_CODE_FATBIN;
}

/* Checks that an image of the given kind is safe to hand to the driver. For PTX, this also advances
 * *image past a byte order mark. The contents of LTO-IR, object files and libraries are not checked
 * here, since they go only to a linker: see cucorei_image_check_for_link. */
CUCOREI_SHARED cucore_status cucorei_image_check(cucore_code_kind kind, cucorei_bytes *image);

/* Checks an image before it is linked, and that it has something to link. A linker is told the
 * length of each input, but it still trusts the lengths inside it. A NUL must follow the image. */
CUCOREI_SHARED cucore_status cucorei_image_check_for_link(cucore_code_kind kind,
                                                          cucorei_bytes image);

/* ---- ELF files: cubins, and the host's object files (elf.c) ---- */

/* An architecture of GPUs, such as sm_90a. */
typedef struct cucorei_arch {
    unsigned number; /* such as 90, or 0 if it is not known */
    char suffix;     /* 'a' for exactly that chip, 'f' for its family, or NUL */
} cucorei_arch;

enum {
    /* These are types of sections. */
    CUCOREI_ELF_SYMBOLS = 2,
    CUCOREI_CUBIN_INFO = 0x70000000,
    /* This is the size of one entry in a section of symbols. */
    CUCOREI_ELF_SYMBOL_SIZE = 24
};

typedef struct cucorei_elf_section {
    const char *name;
    uint32_t type;
    uint32_t link; /* For symbols, this is the index of the section that has their names. */
    cucorei_bytes bytes;
} cucorei_elf_section;

typedef struct cucorei_elf_symbol {
    uint64_t name_at; /* the offset of its name among the strings */
    uint64_t section; /* the index of the section that defines it, or 0 if none does */
    unsigned binding;
} cucorei_elf_symbol;

/* One record of a section in which a cubin describes itself or a function. */
typedef struct cucorei_cubin_attribute {
    unsigned id;
    cucorei_bytes value;
} cucorei_cubin_attribute;

/* Checks that the image is a 64-bit little-endian ELF file whose tables and sections lie within it,
 * and refer only to what is there. */
CUCOREI_SHARED cucore_status cucorei_elf_check(cucorei_bytes image);

/* Goes on to check what only a linker looks at, in a relocatable cubin. */
CUCOREI_SHARED cucore_status cucorei_cubin_check_for_link(cucorei_bytes image);

/* These two take any bytes, and give false for what is too short. A relocatable cubin must be
 * linked before it can be loaded. */
CUCOREI_SHARED bool cucorei_elf_is_for_host(cucorei_bytes image);
CUCOREI_SHARED bool cucorei_elf_is_relocatable(cucorei_bytes image);

/* These read a file that has been checked. `at` is the offset of an entry in a table of symbols. */
CUCOREI_SHARED uint64_t cucorei_elf_count_sections(cucorei_bytes image);
CUCOREI_SHARED cucorei_elf_section cucorei_elf_get_section(cucorei_bytes image, uint64_t index);
CUCOREI_SHARED cucorei_elf_symbol cucorei_elf_get_symbol(cucorei_bytes table, size_t at);

/* Takes the next attribute off the front of *rest. Returns false if there is no whole one. */
CUCOREI_SHARED bool cucorei_cubin_next_attribute(cucorei_bytes *rest,
                                                 cucorei_cubin_attribute *attribute);

/* Returns the architecture of a checked cubin. Its number is 0 if the format is a later one. */
CUCOREI_SHARED cucorei_arch cucorei_cubin_get_arch(cucorei_bytes image);

/* Returns whether a checked cubin is in a form that only CUDA 13 makes, and only its driver takes.
 */
CUCOREI_SHARED bool cucorei_cubin_needs_cuda_13(cucorei_bytes image);

/* ---- The parts of an image (parts.c) ---- */

/* The code for one architecture. */
typedef struct cucorei_image_part {
    cucore_code_kind kind; /* cubin, PTX or LTO-IR */
    cucorei_arch arch;
    cucorei_bytes bytes; /* They are empty if the part is compressed. A NUL ends PTX. */
    bool is_linked;      /* It is known to be complete, so a linker would leave it out. */
} cucorei_image_part;

typedef cucore_status (*cucorei_part_visitor)(void *argument, const cucorei_image_part *part);

/* Calls visit for each part of an image, until that fails or the image turns out to be damaged. A
 * cubin inside a fatbin is not checked. If the image is PTX, a NUL must follow it. */
CUCOREI_SHARED cucore_status cucorei_image_each_part(cucore_code_kind kind, cucorei_bytes image,
                                                     cucorei_part_visitor visit, void *argument);

/* Does the same for the image of a code object. Code that was made from a handle has no parts. */
CUCOREI_SHARED cucore_status cucorei_code_each_part(const cucore_code *code,
                                                    cucorei_part_visitor visit, void *argument);

/* ---- The architectures of code, and why a device cannot run it (archs.c) ---- */

/* Reads an architecture from text such as "90a". */
CUCOREI_SHARED cucorei_arch cucorei_arch_parse(const char *text);

/* Appends the names of the code's architectures to a message. */
CUCOREI_SHARED void cucorei_code_append_archs(const cucore_code *code, char *text, size_t capacity);

/* Returns false if the code is known to have nothing for an architecture, such as 90. */
CUCOREI_SHARED bool cucorei_code_may_suit(const cucore_code *code, unsigned arch);

/* Fails, with a message that gives the cure, if there is a device that the code has nothing for.
 * This is for after the driver has refused the code with `result`. */
CUCOREI_SHARED cucore_status cucorei_code_check_devices(const cucore_code *code,
                                                        cucorei_CUresult result);

/* ---- What an image says about its kernels (signatures.c) ---- */

/* What one part of an image says about one kernel. */
typedef struct cucorei_signature {
    const char *symbol; /* It points into the image, and has no terminator. */
    size_t length;
    cucore_code_kind kind; /* the part's */
    cucorei_arch arch;
    size_t parameter_count;
    unsigned block[3];    /* the size that it requires, or zeros */
    bool counts_clusters; /* The driver takes its grid as a number of clusters, not of blocks. */
} cucorei_signature;

/* Lends the signatures of all functions in all parts of the code, sorted by symbol. */
CUCOREI_SHARED cucore_status cucorei_code_get_signatures(cucore_code *code,
                                                         const cucorei_signature **all,
                                                         size_t *count);

/* Lends the signature of a kernel that has been loaded as `function`. The result is NULL if the
 * code has no image, or has the kernel only in compressed form. */
CUCOREI_SHARED cucore_status cucorei_code_find_signature(cucore_code *code, const char *symbol,
                                                         cucorei_CUfunction function,
                                                         const cucorei_signature **signature);

/* ---- Object code (code.c) ---- */

/* Receives the driver's errors about PTX. The driver may assemble PTX long after the call that
 * loads it, and writes its errors only then. So the log, and the options that point to it, must
 * last as long as the code does. */
typedef struct cucorei_jit_log {
    cucorei_CUjit_option options[2];
    void *values[2];
    char text[1024];
} cucorei_jit_log;

struct cucore_code {
    cucorei_object object;
    cucore_code_kind kind;
    char *bytes;        /* The image and then a NUL, or NULL if the code was made from a handle. */
    size_t size;        /* The size of the image, without that NUL. */
    cucorei_blob names; /* A list of strings: each name expression, and then its lowered name. */
    bool was_cached;    /* The image came from the disk cache. */
    cucorei_jit_log *jit_log; /* Only PTX has one, from the first attempt to load it. */
    /* Each of these lists is 0 until it is first needed, and never changes afterwards. */
    cucorei_atomic kernels, archs, signatures;
    cucorei_lock loading;  /* It is held while the driver loads the image, so that happens once. */
    cucorei_atomic handle; /* The CUlibrary, or 0 until the code has been loaded. */
};

CUCOREI_SHARED cucorei_verdict cucorei_code_destroy(cucorei_object *object);

static const cucorei_class cucorei_code_class = {"code", cucorei_code_destroy, NULL, 0, NULL};

/* Creates code with room for an image of `size` bytes, which the caller fills in. The NUL after the
 * image is already written. The caller gets a reference. */
CUCOREI_SHARED cucore_status cucorei_code_new(cucore_code_kind kind, size_t size, const char *label,
                                              cucore_code **code);

/* Checks an image, and creates code from a copy of it. The caller gets a reference. */
CUCOREI_SHARED cucore_status cucorei_code_from_bytes(cucore_code_kind kind, cucorei_bytes image,
                                                     const char *label, cucore_code **code);

/* Returns the symbol to ask the driver for. That is the lowered name if `name` is one of the code's
 * name expressions, and otherwise `name` itself. */
CUCOREI_SHARED const char *cucorei_code_find_symbol(const cucore_code *code, const char *name);

/* Returns the code's label for a message, or a stand-in if it has none. */
CUCOREI_SHARED const char *cucorei_code_label(const cucore_code *code);

/* Turns the result of a driver call on the code's CUlibrary into a status, with a message that says
 * what is wrong with the image. The driver reads an image lazily, so any of several calls may be
 * the one that refuses it. */
CUCOREI_SHARED cucore_status cucorei_code_load_checked(const cucore_code *code,
                                                       cucorei_CUresult result);

/* Checks that `code` is a live code object of a kind that can be loaded, and gives its CUlibrary.
 * The first call loads the image, and the driver too if need be, so it can block. */
CUCOREI_SHARED cucore_status cucorei_code_load(cucore_code *code, cucorei_CUlibrary *handle);

/* ---- What loaded code contains (symbols.c) ---- */

/* A kernel under the last part of its name in the source, such as "step" for physics::step. */
typedef struct cucorei_kernel_key {
    uint64_t hash;
    const char *symbol;
} cucorei_kernel_key;

/* Both arrays follow this struct in one allocation. */
typedef struct cucorei_kernel_list {
    size_t count;
    cucorei_kernel_key *keys; /* They are sorted by hash. */
    const char **symbols;     /* They are sorted, and end with NULL. */
} cucorei_kernel_list;

/* Returns whether the driver is of CUDA 12.4 or later, which listing kernels needs. */
CUCOREI_SHARED bool cucorei_driver_can_list_kernels(void);

/* Lends the list of loaded code's kernels, which the code keeps from the first call on. */
CUCOREI_SHARED cucore_status cucorei_code_get_kernels(cucore_code *code,
                                                      const cucorei_kernel_list **list);

/* ---- Finding a kernel by the name that it has in the source (names.c) ---- */

/* Gives where the "_Z" of a mangled symbol is, or NULL for any other symbol. */
CUCOREI_SHARED const char *cucorei_symbol_find_mangled(const char *symbol);

/* Fills in the keys of a new list from its symbols. */
CUCOREI_SHARED void cucorei_kernel_list_index(cucorei_kernel_list *list);

/* Gives the symbol to ask the driver for, in loaded code. `name` is a symbol, a name expression,
 * the plain or qualified name of a C++ kernel, or NULL for the only kernel. This fails if several
 * kernels fit. If none does, the driver is left to say why. */
CUCOREI_SHARED cucore_status cucorei_code_resolve_kernel(cucore_code *code, const char *name,
                                                         const char **symbol);

/* Sets and returns the error for a kernel that loaded code does not have. The message lists the
 * code's name expressions, and also its kernels if the driver can list them. */
CUCOREI_SHARED cucore_status cucorei_code_kernel_not_found(cucore_code *code, const char *name);
/* Appends the name that a kernel has in its source, which is easier to read than its symbol. */
CUCOREI_SHARED void cucorei_message_append_kernel(char *text, size_t capacity, const char *symbol);

#if !defined(CUDA_CORE_NO_COMPILE)
/* ---- The state of one compilation or link (build.c) ---- */

/* The kind of code that a build makes, and the architecture that it is for. */
typedef struct cucorei_build_target {
    cucore_code_kind kind;
    char arch[16];    /* the text after "sm_" or "compute_", such as "90a" */
    bool is_explicit; /* the options gave the architecture; otherwise it is the device's */
} cucorei_build_target;

/* The inputs and the working state of one compilation or link. It lives on the stack of the public
 * call, and owns only its two blobs. */
typedef struct cucorei_build {
    cucore_compile_options options; /* a link's options are copied into these too */
    cucore_context *context;        /* may be NULL if the options give an architecture */
    cucorei_build_target target;
    const char *name;           /* the source's name in diagnostics; NULL for a link */
    cucorei_bytes source;       /* is followed by a NUL; empty for a link */
    bool is_from_file;          /* the name is the source's path */
    cucore_code *const *inputs; /* the code to link */
    size_t input_count;
    bool lto, use_driver; /* as in cucore_link_options */
    cucorei_blob log;     /* everything that the tools have logged */
    cucorei_blob probes; /* a cucorei_probe and a path for each file that could affect the result */
    bool cacheable;      /* the disk cache is on, and the probes are known to be complete */
    char why_not_cached[384]; /* is "" unless the disk cache is on and cannot have the result */
} cucorei_build;

/* Sets build->target from the options or, if they give no architecture, from the context's device.
 * This loads no compiler, so that a hit in the disk cache needs none. */
CUCOREI_SHARED cucore_status cucorei_build_choose_target(cucorei_build *build);

/* Appends a flag made of prefix and number, unless the number is 0. */
CUCOREI_SHARED void cucorei_flags_add_number(cucorei_blob *flags, const char *prefix,
                                             unsigned number);

/* Appends the flag if `set` is true. */
CUCOREI_SHARED void cucorei_flags_add_switch(cucorei_blob *flags, bool set, const char *flag);

/* Appends the flags that make up fast math if `set` is true. Unlike NVRTC, nvJitLink and libNVVM
 * have no single flag for it. */
CUCOREI_SHARED void cucorei_flags_add_fast_math(cucorei_blob *flags, bool set);

/* Appends `size` zeroed bytes to the build's log and returns their address, for a tool to write its
 * own log there. Call cucorei_build_close_log afterwards. Returns NULL if memory runs out. */
CUCOREI_SHARED char *cucorei_build_open_log(cucorei_build *build, size_t size);

/* Shortens the build's log to the text that a tool wrote after cucorei_build_open_log. */
CUCOREI_SHARED void cucorei_build_close_log(cucorei_build *build);

/* Returns where the first error of a log starts, so that earlier warnings cannot crowd it out of a
 * message. If there is no error, returns the log's start. *length receives the length up to the
 * next blank line, which includes the quoted source, but at most CUCOREI_MESSAGE_SIZE. */
CUCOREI_SHARED const char *cucorei_diagnostic_find_first_error(const char *log, int *length);

/* Turns a tool's result code, in which 0 is success, into a status. On failure the message is the
 * first error in the build's log or, if the log is empty, says that `what` failed. `hint` is
 * appended to either, and may be "". If the log ran out of memory, that is reported instead. */
CUCOREI_SHARED cucore_status cucorei_build_check_result(const cucorei_build *build, int result,
                                                        const char *what, const char *hint);

/* Creates code with room for a tool's output, for the caller to fill in. `size` is the size that
 * the tool reports, which for PTX includes the terminating NUL. */
CUCOREI_SHARED cucore_status cucorei_build_new_output(const cucorei_build *build,
                                                      cucore_code_kind kind, size_t size,
                                                      cucore_code **code);

/* Mixes the name and text of each in-memory header into a hash. `header` is an array that ends with
 * a NULL name, or is NULL itself. */
CUCOREI_SHARED void cucorei_headers_hash(cucorei_hash *hash, const cucore_header *header);

/* Keeps the result out of the disk cache, for a reason that goes to the log. If the cache is off,
 * or there is an earlier reason, this does nothing. */
CUCOREI_SHARED CUCOREI_PRINTF(2) void cucorei_build_forgo_cache(cucorei_build *build,
                                                                const char *format, ...);

/* Loads a tool if it is not loaded yet, and records that the build's result depends on the tool's
 * file. If `quietly` is set, a missing tool gives CUCORE_ERROR_NO_COMPILER without setting the
 * error. */
CUCOREI_SHARED cucore_status cucorei_build_use_tool(cucorei_build *build, cucorei_library name,
                                                    bool quietly);

/* ---- Probes: what a cached result depends on, beside its key (probes.c) ---- */

/* What a probe found. A kind below CUCOREI_TOOL_COUNT is a cucorei_library, and means that the file
 * is that tool's library. These values are stored in the disk cache. */
typedef enum cucorei_probe_kind {
    CUCOREI_PROBE_ABSENT = CUCOREI_TOOL_COUNT, /* there was no file that could be read */
    CUCOREI_PROBE_CONTENTS,                    /* the file was read and hashed */
    CUCOREI_PROBE_STAMP,                       /* the file had this size and time */
    CUCOREI_PROBE_NO_FOLDER,                   /* there was nothing at all */
    CUCOREI_PROBE_STANDARD_HEADERS,            /* our own headers had this hash; there is no path */
    CUCOREI_PROBE_SHORTCUT /* the next probe's file had these times; there is no path */
} cucorei_probe_kind;

/* The state of one file at one time. The disk cache stores this struct byte for byte, followed by
 * the file's path and a NUL. */
typedef struct cucorei_probe {
    uint64_t kind;      /* a cucorei_probe_kind or a cucorei_library */
    cucorei_hash value; /* a size and a modification time, a hash, or zero */
} cucorei_probe;

/* Returns the present state of the file at path, in the terms of a kind. For CUCOREI_PROBE_ABSENT
 * and CUCOREI_PROBE_CONTENTS the file is read and hashed, and its contents are left in `scratch`. A
 * file that cannot be read counts as absent, so the caller must check scratch->failed. */
CUCOREI_SHARED cucorei_probe cucorei_probe_take(const char *path, uint64_t kind,
                                                cucorei_blob *scratch);

/* Records that the build's result depends on the file at path being as the probe found it. */
CUCOREI_SHARED void cucorei_build_add_probe(cucorei_build *build, cucorei_probe probe,
                                            const char *path);

/* Records a shortcut for the file at path, if its times can be relied on. The caller must then read
 * the file, and record its contents as the very next probe. */
CUCOREI_SHARED void cucorei_build_add_shortcut(cucorei_build *build, const char *path);

/* Sets *all_match to whether every file in a list of probes is unchanged, or still absent. A
 * malformed list does not match. This fails only if memory runs out. */
CUCOREI_SHARED cucore_status cucorei_probes_check(cucorei_bytes probes, bool *all_match);

/* ---- The standard headers that NVRTC lacks (standard_headers.c) ---- */

/* Gives them all, as an array that ends with a NULL name. */
CUCOREI_SHARED const cucore_header *cucorei_standard_headers(void);

/* Gives the text of the one with this name, or NULL. */
CUCOREI_SHARED const char *cucorei_standard_header_find(const char *name);

/* Returns whether a file in the toolkit's folders, with the name of one of them, would be the
 * toolkit's own, and so comes first. */
CUCOREI_SHARED bool cucorei_toolkit_may_have(const cucorei_toolkit_headers *toolkit,
                                             const char *name);

/* ---- Finding the headers that a source can include (includes.c) ---- */

/* Whose a header is. Our standard headers count as the toolkit's. */
typedef enum cucorei_header_origin {
    CUCOREI_FROM_PROGRAM,
    CUCOREI_FROM_TOOLKIT
} cucorei_header_origin;

/* A text that the scan has found: a file, a header in memory, or the source itself. */
typedef struct cucorei_found_header {
    struct cucorei_found_header *next;
    const char *path; /* It follows this struct. For a text in memory, it is the name. */
    const char *text; /* It is NULL for a file. */
    uint64_t touched; /* When the file had last been changed, as of the scan. */
    cucorei_header_origin origin;
    bool has_no_folder; /* Its neighbours are in the working folder, and so come last. */
    bool has_bom;
    bool is_supplied; /* NVRTC gets a changed copy of it: see supply.c. */
} cucorei_found_header;

/* How a text names a header. */
typedef enum cucorei_mention {
    CUCOREI_MENTION_PLAIN, /* in an #include that could be rewritten */
    CUCOREI_MENTION_FIXED, /* through a macro, a flag or a standard header */
    CUCOREI_MENTION_NEXT   /* in any other way, which might mean a header in a later folder */
} cucorei_mention;

/* One place where the program includes one of its own files. */
typedef struct cucorei_include {
    cucorei_found_header *includer, *header;
    size_t name_at; /* The name is at this offset of the scan's `names`. */
    cucorei_mention mention;
    bool is_hidden; /* NVRTC would find a file in the working folder instead. */
} cucorei_include;

/* The state and the results of one scan. It is too large for a small stack. */
typedef struct cucorei_include_scan {
    /* The caller sets these three in a zeroed struct. */
    cucorei_build *build;
    const cucorei_toolkit_headers *toolkit;
    bool takes_probes;

    cucorei_found_header *first, *last;         /* The list of all texts starts with the source. */
    cucorei_found_header *flags;                /* It is the one made from the flags, or NULL. */
    const cucorei_found_header *header_with_cr; /* Its lines end in CR alone. It may be NULL. */
    cucorei_blob includes, names;               /* These are cucorei_include, and their strings. */
    bool has_includes;
    bool may_be_blind; /* The source may reach a file in a way that supply.c cannot redirect. */
    char gap[384];     /* It says why the result may depend on more than the probes, or is "". */
    bool failed;       /* Memory ran out. Each blob has such a field too. */

    cucorei_blob folders;    /* The program's include folders, as strings. */
    cucorei_blob preamble;   /* The flags that define or include something, as directives. */
    bool ignores_neighbours; /* A flag has turned off the search beside the including file. */
    /* These lead to headers from a path, from a file's identity, and from two kinds of name. */
    cucorei_table paths, files, in_memory, standard;
    cucorei_table tried;  /* It has a key for each missing folder that has a probe. */
    cucorei_table macros; /* It leads from a macro's name to its latest definition. */
    cucorei_blob definitions, macro_includes; /* include_macros.c gives their layout. */
    size_t macros_followed; /* The lines before this offset have been followed at least once. */

    cucorei_blob contents; /* The file that was read last. */
    cucorei_blob text;     /* The text being scanned, with its continued lines joined. */
    const char *macro;     /* In `text`, the name of the macro that this line defines, or NULL. */
    char name[CUCOREI_PATH_SIZE], path[CUCOREI_PATH_SIZE], spare_path[CUCOREI_PATH_SIZE];
} cucorei_include_scan;

/* Finds all that the build's source can include, given the program's flags for NVRTC as an array
 * that ends with NULL. This fails only if memory runs out. */
CUCOREI_SHARED cucore_status cucorei_scan_run(cucorei_include_scan *scan, const char *const *flags);

/* Gives one of the program's files that has been written to since it was scanned, or NULL. */
CUCOREI_SHARED const cucorei_found_header *
cucorei_scan_find_change(const cucorei_include_scan *scan);

/* Frees a scan and all that it owns. */
CUCOREI_SHARED void cucorei_scan_free(cucorei_include_scan *scan);

CUCOREI_SHARED bool cucorei_scan_has_failed(const cucorei_include_scan *scan);

/* Notes why the probes may be incomplete, unless there is an earlier reason. */
CUCOREI_SHARED CUCOREI_PRINTF(2) void cucorei_scan_note_gap(cucorei_include_scan *scan,
                                                            const char *format, ...);

/* Sets the value of a key in a table, or else scan->failed. */
CUCOREI_SHARED void cucorei_scan_remember(cucorei_include_scan *scan, cucorei_table *table,
                                          uintptr_t key, void *value);

/* Does the same for a table that serves as a set. */
CUCOREI_SHARED void cucorei_scan_add_key(cucorei_include_scan *scan, cucorei_table *set,
                                         uintptr_t key);

/* Copies the "name" or <name> at `at` to scan->name, and returns its length with the two marks. The
 * result is 0 if something else is there, such as a macro, or if the name is too long. */
CUCOREI_SHARED size_t cucorei_scan_copy_name(cucorei_include_scan *scan, const char *at);

/* Gives the header that a name stands for, or NULL. `beside` is the including text, or NULL for a
 * name in angle brackets. *is_hidden is set as in cucorei_include. */
CUCOREI_SHARED cucorei_found_header *cucorei_scan_resolve(cucorei_include_scan *scan,
                                                          const char *name,
                                                          const cucorei_found_header *beside,
                                                          bool *is_hidden);

/* Follows the "name" or <name> at `at`. Returns false if there is none. */
CUCOREI_SHARED bool cucorei_scan_follow(cucorei_include_scan *scan, const char *at,
                                        cucorei_found_header *includer, cucorei_mention mention);

/* Returns how a header is probed. A toolkit can be replaced by one whose files have the same times,
 * so the files that give its versions are compared by their contents. */
static inline cucorei_probe_kind cucorei_header_probe_kind(const cucorei_found_header *header) {
    const char *name = header->path + cucorei_path_folder_length(header->path);
    bool by_stamp = header->origin == CUCOREI_FROM_TOOLKIT && !strstr(name, "version");
    return by_stamp ? CUCOREI_PROBE_STAMP : CUCOREI_PROBE_CONTENTS;
}

/* ---- Reading one header's text (directives.c) ---- */

/* Skips C comments and any white space but line ends. */
CUCOREI_SHARED const char *cucorei_scan_skip_blanks(const char *at);

/* Returns the length of the run of ASCII letters, digits and underscores at `at`. */
CUCOREI_SHARED size_t cucorei_scan_word_length(const char *at);

/* Follows every file that a header's text can include. A NUL must follow the text. */
CUCOREI_SHARED void cucorei_scan_text(cucorei_include_scan *scan, const char *text, size_t size,
                                      cucorei_found_header *header);

/* ---- Headers that a macro names (include_macros.c) ---- */

/* Notes a #define, given the place of the macro's name on its line. */
CUCOREI_SHARED void cucorei_scan_add_definition(cucorei_include_scan *scan, const char *name);

/* Notes an #include whose name is not written out, given the place of what is there instead. */
CUCOREI_SHARED void cucorei_scan_add_macro_include(cucorei_include_scan *scan, const char *at,
                                                   cucorei_found_header *includer);

/* Follows those by the definitions that have been noted so far. If it finds no new header, then all
 * have been followed by all definitions. */
CUCOREI_SHARED void cucorei_scan_follow_macros(cucorei_include_scan *scan);

/* ---- The headers that NVRTC gets in memory (supply.c) ---- */

/* Sets `headers` to two strings for each of them, its name and its text. If the source must change
 * too, the new one is put in `source`. This fails only if memory runs out. */
CUCOREI_SHARED cucore_status cucorei_supply_texts(cucorei_include_scan *scan, bool with_standard,
                                                  cucorei_blob *source, cucorei_blob *headers);

/* ---- The folders for precompiled headers (pch.c) ---- */

/* A folder that one compilation has to itself. */
typedef struct cucorei_pch_slot {
    FILE *lock; /* It is NULL if there is no folder, and nothing is precompiled. */
    char folder[CUCOREI_PATH_SIZE];
} cucorei_pch_slot;

/* Locks a folder for the headers that have these probes, and appends NVRTC's flags for using it. */
CUCOREI_SHARED void cucorei_pch_begin(const cucorei_build *build, cucorei_bytes probes,
                                      cucorei_pch_slot *slot, cucorei_blob *flags);

/* Unlocks the folder, if there is one. is_spoilt says that a header changed during the compilation,
 * so that what is in the folder may not be what its name stands for, and must go. */
CUCOREI_SHARED void cucorei_pch_end(cucorei_pch_slot *slot, bool is_spoilt);

/* ---- Saying what to do about a failure of NVRTC (advice.c) ---- */

/* Sets and returns the error for a compilation that failed with a log. */
CUCOREI_SHARED cucore_status cucorei_nvrtc_explain_failure(const cucorei_include_scan *scan,
                                                           cucorei_nvrtcResult result);

/* ---- Compiling CUDA C++ with NVRTC (nvrtc.c) ---- */

/* The architectures that the loaded NVRTC supports, each as a number such as 90 for sm_90. */
typedef struct cucorei_nvrtc_archs {
    int count, numbers[128];
} cucorei_nvrtc_archs;

/* Asks NVRTC which architectures it supports. The count is 0 if NVRTC does not say. */
CUCOREI_SHARED void cucorei_nvrtc_get_archs(cucorei_nvrtc_archs *known);

/* Compiles the build's source as CUDA C++. This is a cucorei_build_step, so the caller must discard
 * any code that it leaves in *code after a failure. */
CUCOREI_SHARED cucore_status cucorei_build_compile_cuda(cucorei_build *build, cucore_code **code);

/* ---- Finding symbols that two inputs of a link both define (definitions.c) ---- */

/* Fails with CUCORE_ERROR_COMPILE if two of a link's inputs define the same global symbol. Only
 * cubins and PTX are examined, and the cubins must have been checked. */
CUCOREI_SHARED cucore_status cucorei_link_check_definitions(cucore_code *const *inputs,
                                                            size_t count);

/* ---- Linking with nvJitLink or the driver (link.c) ---- */

/* Links the build's inputs, and gives the result the name expressions of them all. This is a
 * cucorei_build_step, so the caller must discard any code that it leaves in *code after a
 * failure. */
CUCOREI_SHARED cucore_status cucorei_build_link(cucorei_build *build, cucore_code **code);

/* If the build's target is a cubin, replaces the PTX in *code with the cubin that linking it gives.
 * The PTX is destroyed even if that fails. For any other target, *code is left as it is. */
CUCOREI_SHARED cucore_status cucorei_build_assemble_ptx(cucorei_build *build, cucore_code **code);

/* ---- Compiling NVVM IR with libNVVM (nvvm.c) ---- */

/* Compiles the build's source as NVVM IR, and assembles the result if the target is a cubin. This
 * is a cucorei_build_step, so the caller must discard any code that it leaves in *code after a
 * failure. */
CUCOREI_SHARED cucore_status cucorei_build_compile_nvvm(cucorei_build *build, cucore_code **code);

/* ---- Compiling and linking: the public functions (compile.c) ---- */

/* Compiles a source in any language. A NUL must follow the source. `path` is the file that it came
 * from, or NULL if there is none. */
CUCOREI_SHARED cucore_status cucorei_code_compile(cucore_context *context, cucorei_bytes source,
                                                  const char *path,
                                                  const cucore_compile_options *options,
                                                  cucore_code **code);

/* ---- The disk cache: keys and entries (cache_entry.c) ---- */

/* The sections of an entry, in the order in which they are stored. */
enum {
    CUCOREI_DISK_CACHE_IMAGE_SECTION,
    /* each name expression and then its lowered name, as strings */
    CUCOREI_DISK_CACHE_NAMES_SECTION,
    CUCOREI_DISK_CACHE_LOG_SECTION,
    CUCOREI_DISK_CACHE_PROBES_SECTION,
    CUCOREI_DISK_CACHE_SECTIONS
};

/* Returns the key of a build's entry in the disk cache. The key covers the source or inputs, the
 * target, the options and the settings that steer the search for tools. It does not cover files,
 * which the entry's probes do. */
CUCOREI_SHARED cucorei_hash cucorei_disk_cache_key(const cucorei_build *build);

/* Returns a flag that may make a tool read or write files that the probes do not cover, which rules
 * out the disk cache, or NULL. `flags` is an array that ends with NULL, or is NULL itself. */
CUCOREI_SHARED const char *cucorei_flags_find_uncacheable(const char *const *flags);

/* Returns whether the header of the entry at path accounts for exactly this size of file. */
CUCOREI_SHARED bool cucorei_disk_cache_entry_has_size(const char *path, uint64_t size);

/* Writes the disk cache entry of a finished build into `entry`, which must be empty. The caller
 * checks entry->failed. */
CUCOREI_SHARED void cucorei_disk_cache_pack_entry(const cucorei_build *build,
                                                  const cucore_code *code, cucorei_hash key,
                                                  cucorei_blob *entry);

/* Splits a disk cache entry into its sections, which point into `entry`, and gives the kind of its
 * image. Returns false unless the entry is whole, undamaged, of this version and for this key. */
CUCOREI_SHARED bool
cucorei_disk_cache_unpack_entry(cucorei_bytes entry, cucorei_hash key, cucore_code_kind *kind,
                                cucorei_bytes sections[CUCOREI_DISK_CACHE_SECTIONS]);

/* ---- The disk cache: its folder (cache_folder.c) ---- */

/* Stores the result of a build in the disk cache, evicting old entries if necessary. Nothing is
 * stored if a probed file changed while the compiler ran, or if the entry alone exceeds the limit.
 * This fails only if memory runs out. */
CUCOREI_SHARED cucore_status cucorei_disk_cache_store(cucorei_build *build, cucorei_hash key,
                                                      const cucore_code *code);

/* Looks for a build's result in the disk cache. *code must be NULL, and stays NULL on a miss. A hit
 * also appends the stored log to the build's, and marks the entry as recently used. This fails only
 * if memory runs out, and the caller must then discard any code in *code. */
CUCOREI_SHARED cucore_status cucorei_disk_cache_fetch(cucorei_build *build, cucorei_hash key,
                                                      cucore_code **code);
#endif

/* ---- Kernels (kernel.c) ---- */

/* Where one parameter lies in the block of bytes that a kernel receives. */
typedef struct cucorei_kernel_parameter {
    uint32_t offset, size;
} cucorei_kernel_parameter;

/* A kernel in one context. It records every limit that a launch checks, so that a launch need not
 * ask the driver. Once a binding is in its kernel's list, only shared_allowed ever changes. */
typedef struct cucorei_kernel_binding {
    unsigned long long context_id;
    struct cucorei_kernel_binding *next;
    cucorei_CUfunction function;
    /* The bytes of dynamic shared memory that the driver is known to allow the function so far. */
    cucorei_atomic shared_allowed;
    size_t shared_ceiling; /* The most that shared_allowed can be raised to on this device. */
    size_t static_shared;  /* The bytes of shared memory that the kernel itself declares. */
    unsigned max_threads;  /* The most threads that a block of this kernel can have. */
    unsigned good_threads; /* The size of a block where the config leaves that to the library. */
    unsigned max_block[3], max_grid[3]; /* The device's limits along each axis. */
    /* The size of cluster that the kernel requires, as by __cluster_dims__, or zeros if none. */
    unsigned own_cluster[3];
    /* The size of block that the kernel requires, as by __block_size__, or zeros if none. */
    unsigned own_block[3];
    bool has_signature;    /* Its image could be read. Otherwise own_block is not known. */
    bool counts_clusters;  /* The driver takes its grid as a number of clusters, not of blocks. */
    bool has_clusters;     /* The device supports clusters. */
    bool parameters_known; /* The driver describes parameters, as it does from CUDA 12.4 on. */
    size_t parameter_count;
    /* The size of the block that holds all the parameters. It is SIZE_MAX if they cannot be packed,
     * because their layout is unknown or their offsets do not ascend. */
    size_t packed_size;
    cucorei_kernel_parameter *parameters; /* The array follows this struct in one allocation. */
} cucorei_kernel_binding;

struct cucore_kernel {
    /* If the kernel wraps a CUfunction, its parent is that function's context. */
    cucorei_tracked tracked;
    /* A foreign owner keeps the kernel loaded. That owner must not be released while the kernel
     * runs, so every launch is recorded as a use. */
    bool tracks_launches;
    cucorei_CUkernel handle;     /* It is NULL if the kernel wraps a CUfunction. */
    cucorei_CUfunction function; /* It is NULL unless the kernel wraps a CUfunction. */
    char *name;                  /* It is what the program asked for, and is used in messages. */
    char *symbol;
    /* The list of bindings, newest first. It is only ever added to, so it is read with no lock. */
    cucorei_atomic bindings;
};

CUCOREI_SHARED cucorei_verdict cucorei_kernel_destroy(cucorei_object *object);

static const cucorei_class cucorei_kernel_class = {"kernel", cucorei_kernel_destroy, NULL, 0, NULL};

/* Loads the code if need be, and creates a kernel for a name as cucorei_code_resolve_kernel takes
 * it. The kernel holds the code, and the caller gets a reference to the kernel. */
CUCOREI_SHARED cucore_status cucorei_kernel_from_code(cucore_code *code, const char *name,
                                                      cucore_kernel **kernel);

/* Returns the owner in an ownership record if it is one of this library's code objects, and
 * otherwise NULL. */
CUCOREI_SHARED cucore_code *cucorei_kernel_owning_code(const cucore_ownership *record);

/* ---- A kernel in one context (binding.c) ---- */

/* Reads one CUfunction_attribute, which must be one that is never negative. */
CUCOREI_SHARED cucore_status cucorei_function_get_attribute(cucorei_CUfunction function,
                                                            int attribute, size_t *value);

/* Counts a function's parameters into *count, which must start at 0, and stays so if the driver is
 * too old to describe them. `signature` may be NULL. */
CUCOREI_SHARED cucore_status cucorei_function_count_parameters(cucorei_CUfunction function,
                                                               const cucorei_signature *signature,
                                                               size_t *count);

/* Loads the kernel into a context, reads its limits there, and puts the new binding at the front of
 * the kernel's list. The caller must be in a scope of that context. Threads that race here each add
 * a binding, which does no harm. */
CUCOREI_SHARED cucore_status cucorei_kernel_add_binding(cucore_kernel *kernel,
                                                        const cucorei_context_state *state,
                                                        cucorei_kernel_binding **added);

/* Gives the kernel's binding for a context, which lasts as long as the kernel. On the kernel's
 * first use in that context this creates the binding, and can block. */
CUCOREI_SHARED cucore_status cucorei_kernel_bind(cucore_kernel *kernel,
                                                 const cucorei_context_state *state,
                                                 cucorei_kernel_binding **binding);

/* Gives the kernel's binding that has this function, or NULL if it has none. */
CUCOREI_SHARED const cucorei_kernel_binding *
cucorei_kernel_find_binding(const cucore_kernel *kernel, cucorei_CUfunction function);

/* Gives a binding as cucorei_kernel_bind does, for a kernel and a context that come from the
 * program. It first checks that both are alive, and that this thread may call the driver. */
CUCOREI_SHARED cucore_status cucorei_kernel_bind_checked(cucore_kernel *kernel,
                                                         const cucore_context *context,
                                                         cucorei_kernel_binding **binding);

/* ---- From a launch config to a shape that the kernel and the device accept (shape.c) ---- */

/* Returns whether a config gives any of the three dimensions of a grid, a block or a cluster. */
static inline bool cucorei_dimensions_are_set(const unsigned dimensions[3]) {
    return (dimensions[0] | dimensions[1] | dimensions[2]) != 0;
}

/* Returns whether a config launches nothing, because it has neither threads nor a grid. */
static inline bool cucorei_launch_is_empty(const cucore_launch_config *config) {
    return !config->threads && !config->grid[0];
}

/* A launch in the form that the driver takes. config.attrs points to `attributes`, so the struct
 * must not be copied. There is room for the program's attributes, and for the four that fields of a
 * cucore_launch_config can add. */
typedef struct cucorei_launch_description {
    cucorei_CUlaunchConfig config;
    cucorei_CUlaunchAttribute attributes[CUCORE_MAX_LAUNCH_ATTRIBUTES + 4];
} cucorei_launch_description;
CUCOREI_STATIC_ASSERT(launch_attribute,
                      sizeof(cucore_launch_attribute) == sizeof(cucorei_CUlaunchAttribute));

/* Returns the first of a launch's attributes that has this id, or NULL if none has. */
CUCOREI_SHARED const cucorei_CUlaunchAttribute *
cucorei_launch_find_attribute(const cucorei_CUlaunchConfig *launch, int id);

/* Sets and returns the error for a size of cluster that the driver has refused. */
CUCOREI_SHARED cucore_status cucorei_launch_cluster_refused(const cucore_kernel *kernel,
                                                            const unsigned cluster[3]);

/* Makes sure that the kernel may be launched with this many bytes of dynamic shared memory, by
 * raising its limit in the driver if need be. Fails if the device does not have that much. */
CUCOREI_SHARED cucore_status cucorei_kernel_allow_shared(const cucore_kernel *kernel,
                                                         cucorei_kernel_binding *binding,
                                                         const cucorei_context_state *state,
                                                         size_t bytes);

/* Checks a config against the binding's limits, and translates it into *launch, whose stream is
 * left NULL. This also raises the kernel's limit of shared memory if the config needs that. */
CUCOREI_SHARED cucore_status cucorei_launch_describe(const cucore_kernel *kernel,
                                                     cucorei_kernel_binding *binding,
                                                     const cucorei_context_state *state,
                                                     const cucore_launch_config *config,
                                                     cucorei_launch_description *launch);

/* ---- Checking a kernel's arguments (args.c) ---- */

/* An object that is an argument by itself, such as a texture or a tensor map, has one of these. The
 * argument points to it, so a launch takes the value that the object has at that time. */
typedef struct cucorei_object_argument {
    const void *value;        /* The address of the bytes that the kernel receives. */
    cucorei_tracked *tracked; /* What must outlive the launch, or NULL if nothing has to. */
    cucore_input *input;      /* The object, if it is an input, or else NULL. */
} cucorei_object_argument;

/* Makes the kernel argument for such an object. `size` is the size of its value in bytes. */
CUCOREI_SHARED cucore_arg cucorei_arg_of_object(const cucorei_object_argument *argument,
                                                size_t size);

/* Returns what must outlive a launch with this argument, or NULL if nothing has to. The argument
 * must have been checked. */
CUCOREI_SHARED cucorei_tracked *cucorei_arg_tracked(const cucore_arg *arg);

/* Lends the input that a checked argument was made from, or gives NULL if it is anything else. */
CUCOREI_SHARED cucore_input *cucorei_arg_input(const cucore_arg *arg);

/* Whether an argument was made from a buffer, a span or a view. */
static inline bool cucorei_arg_is_memory(const cucore_arg *arg) {
    return arg->kind >= CUCORE_ARG_BUFFER && arg->kind <= CUCORE_ARG_HOST_SPAN;
}

/* Gives how many bytes the kernel receives for a checked argument. */
CUCOREI_SHARED size_t cucorei_arg_size(const cucore_arg *arg);

/* Checks one argument by itself, and gives the address of the bytes that the kernel is to receive.
 * The result is NULL, or else what is wrong, in words that can follow the argument's name. */
CUCOREI_SHARED const char *cucorei_arg_read(const cucore_arg *arg, void **value);

/* Appends the full account of the problem that cucorei_arg_read has found with an argument. */
CUCOREI_SHARED void cucorei_arg_describe_flaw(const cucore_arg *arg, const char *problem,
                                              char *text, size_t capacity);

/* Whether a checked argument was made from memory that may be ordinary host memory. */
CUCOREI_SHARED bool cucorei_arg_is_on_host(const cucore_arg *arg);

/* Whether it may be that, or registered memory that the device has another address for. */
CUCOREI_SHARED bool cucorei_arg_may_be_out_of_reach(const cucore_arg *arg,
                                                    const cucorei_context_state *state);

/* Finds out whether a kernel in this context would fault on the address that `value` points to,
 * since that is in ordinary host memory. A fault ends CUDA for the whole process. */
CUCOREI_SHARED cucore_status cucorei_value_is_out_of_reach(const void *value,
                                                           const cucorei_context_state *state,
                                                           bool *is_out_of_reach);

/* Sets the error for an argument, whose position counts from 1. */
CUCOREI_SHARED cucore_status cucorei_arg_refuse(const cucore_kernel *kernel, size_t position,
                                                const char *problem);

/* Reads argument i as cucorei_arg_read does, and also checks it against the device, and against the
 * kernel's parameter if that is known. */
CUCOREI_SHARED cucore_status cucorei_arg_check(const cucore_kernel *kernel,
                                               const cucorei_kernel_binding *binding,
                                               const cucorei_context_state *state, cucore_args args,
                                               size_t i, void **value);

/* Checks the arguments against the kernel's parameters, and sets values[i] to the address from
 * which the driver can read argument i. Those addresses point into the arguments, or into what they
 * refer to. `values` must have room for args.count entries. */
CUCOREI_SHARED cucore_status cucorei_args_read(const cucore_kernel *kernel,
                                               const cucorei_kernel_binding *binding,
                                               const cucorei_context_state *state, cucore_args args,
                                               void **values);

/* This is the driver's limit on the bytes of all parameters, so no kernel has more of them. */
enum { CUCOREI_MAX_ARGUMENT_BYTES = 32764 };

/* Checks that a list of arguments has its items, and is no longer than any kernel's can be. */
CUCOREI_SHARED cucore_status cucorei_args_check_count(cucore_args args);

/* ---- Inputs, and the nodes that use them (input.c) ---- */

struct cucore_input {
    cucorei_object object;
    cucorei_object_argument argument; /* Its tracked object is held. */
    void *value;                      /* The bytes stay at this address. */
    size_t size;
    uint64_t version; /* It counts the changes, from 1. */
    cucore_arg given; /* The value as it was given. Nothing that it points to is kept alive. */
    bool is_on_host;  /* The value is an address that may be in ordinary host memory. */
};

CUCOREI_SHARED cucorei_verdict cucorei_input_destroy(cucorei_object *object);

static const cucorei_class cucorei_input_class = {"input", cucorei_input_destroy, NULL, 0, NULL};

/* A site has all that is needed to give one node the present values of its inputs. It never
 * changes, so the copies of a graph share it. It is a member of the holdings that cover the node.
 */
typedef struct cucorei_site {
    /* In the site of a child node, the parent is a private copy of the child. */
    cucorei_object object;
    cucorei_holdings *inputs; /* It is held. */
    /* A kernel node's parameters. Each argument points into its input, or else to a copy. */
    cucorei_CUDA_KERNEL_NODE_PARAMS kernel;
    bool *is_input; /* For each of those arguments. */
} cucorei_site;

CUCOREI_SHARED cucorei_verdict cucorei_site_destroy(cucorei_object *object);

static const cucorei_class cucorei_site_class = {"site of inputs", cucorei_site_destroy, NULL,
                                                 CUCOREI_INTERNAL, NULL};

/* Makes a site with no inputs yet, and adds it to the holdings. The result is lent. */
CUCOREI_SHARED cucore_status cucorei_site_add(cucorei_holdings *holdings, void *child,
                                              cucorei_site **site);

/* Does the same for a checked launch, and fills the site in. `values` has the address of each
 * argument. *site is left alone if none of them is an input. */
CUCOREI_SHARED cucore_status cucorei_site_add_for_launch(cucorei_holdings *holdings,
                                                         const cucorei_kernel_binding *binding,
                                                         const cucorei_CUlaunchConfig *launch,
                                                         cucore_args args, void **values,
                                                         cucorei_site **site);

/* Gives the parameters of a kernel node for such a launch. */
CUCOREI_SHARED cucorei_CUDA_KERNEL_NODE_PARAMS cucorei_launch_as_node(
    const cucorei_kernel_binding *binding, const cucorei_CUlaunchConfig *launch, void **values);

/* ---- Launching (launch.c) ---- */

/* A launch as the program asked for it. Only its kernel and its count of arguments are checked. */
typedef struct cucorei_launch_request {
    cucore_kernel *kernel;
    const cucore_launch_config *config;
    cucore_args args;
    /* A raw launch has these in place of arguments. */
    void *const *parameters;
    cucore_buffer *const *buffers;
    size_t buffer_count;
} cucorei_launch_request;

/* Does the work of cucore_launch, including all its checks. Errors carry the name of whichever
 * public function is in progress. */
CUCOREI_SHARED cucore_status cucorei_kernel_launch(cucore_stream *stream, cucore_kernel *kernel,
                                                   const cucore_launch_config *config,
                                                   cucore_args args);
