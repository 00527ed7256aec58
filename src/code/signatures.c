#include "internal.h"

/* ---- What an image says about its kernels ----
 *
 * The driver does not tell whether a kernel requires one size of block, nor whether it counts its
 * grid in clusters. Before CUDA 13.2 it tells the number of parameters only by failing when asked
 * about one too many, which compute-sanitizer reports as an error. So these are read from the
 * image. That is done once for all its kernels, and the result is kept sorted by symbol. */

static cucorei_signature cucorei_signature_begin(const cucorei_image_part *part, const char *symbol,
                                                 size_t length) {
    cucorei_signature signature = {symbol, length, part->kind, part->arch, 0, {0}, false};
    return signature;
}

/* Reads the one to three numbers of a directive such as ".reqntid 32, 4", and advances past them.
 */
static void cucorei_ptx_read_dimensions(const char **at, unsigned dimensions[3]) {
    dimensions[0] = dimensions[1] = dimensions[2] = 1;
    for (int axis = 0; axis < 3; axis++) {
        size_t length = cucorei_ptx_next_token(at);
        dimensions[axis] = (unsigned)strtoul(*at, NULL, 0);
        *at += length;
        if (cucorei_ptx_next_token(at) != 1 || **at != ',') return;
        ++*at;
    }
}

/* Reads from the name of an entry to the brace that opens its body. Returns false if the entry is
 * only declared. */
static bool cucorei_ptx_read_head(const char **at, cucorei_signature *signature) {
    bool is_in_pragma = false;
    for (size_t length = cucorei_ptx_next_token(at); length; length = cucorei_ptx_next_token(at)) {
        const char *token = *at;
        *at += length;
        if (*token == '{') return true;
        if (*token == ';' && !is_in_pragma) return false;
        if (*token != '"') is_in_pragma = cucorei_word_is(token, length, ".pragma");
        if (strncmp(token, ".param", strlen(".param")) == 0) signature->parameter_count++;
        if (cucorei_word_is(token, length, ".reqntid"))
            cucorei_ptx_read_dimensions(at, signature->block);
        if (cucorei_word_is(token, length, ".blocksareclusters")) signature->counts_clusters = true;
    }
    return false;
}

static void cucorei_signatures_read_ptx(cucorei_blob *list, const cucorei_image_part *part) {
    const char *at = (const char *)part->bytes.data;
    for (size_t length = cucorei_ptx_next_token(&at); length;
         length = cucorei_ptx_next_token(&at)) {
        bool is_entry = cucorei_word_is(at, length, ".entry");
        at += length;
        if (!is_entry) continue;
        length = cucorei_ptx_next_token(&at);
        cucorei_signature signature = cucorei_signature_begin(part, at, length);
        if (cucorei_ptx_read_head(&at, &signature))
            cucorei_blob_append(list, &signature, sizeof signature);
    }
}

static void cucorei_cubin_read_attributes(cucorei_bytes rest, cucorei_signature *signature) {
    enum { REQUIRED_BLOCK = 0x10, PARAMETER = 0x17, LARGE_PARAMETER = 0x45, CLUSTERS = 0x5B };
    cucorei_cubin_attribute attribute;
    while (cucorei_cubin_next_attribute(&rest, &attribute)) {
        if (attribute.id == PARAMETER || attribute.id == LARGE_PARAMETER)
            signature->parameter_count++;
        if (attribute.id == REQUIRED_BLOCK && attribute.value.size == sizeof signature->block)
            memcpy(signature->block, attribute.value.data, sizeof signature->block);
        if (attribute.id == CLUSTERS) signature->counts_clusters = true;
    }
}

/* Each function of a cubin has a section of attributes, which is named after it. */
static void cucorei_signatures_read_cubin(cucorei_blob *list, const cucorei_image_part *part) {
    const char *prefix = ".nv.info.";
    for (uint64_t i = 0; i < cucorei_elf_count_sections(part->bytes); i++) {
        cucorei_elf_section section = cucorei_elf_get_section(part->bytes, i);
        if (strncmp(section.name, prefix, strlen(prefix)) != 0) continue;
        const char *symbol = section.name + strlen(prefix);
        cucorei_signature signature = cucorei_signature_begin(part, symbol, strlen(symbol));
        cucorei_cubin_read_attributes(section.bytes, &signature);
        cucorei_blob_append(list, &signature, sizeof signature);
    }
}

static cucore_status cucorei_signatures_read_part(void *argument, const cucorei_image_part *part) {
    cucorei_blob *list = (cucorei_blob *)argument;
    if (!part->bytes.size) return CUCORE_OK;
    if (part->kind == CUCORE_CODE_PTX) cucorei_signatures_read_ptx(list, part);
    if (part->kind == CUCORE_CODE_CUBIN) cucorei_signatures_read_cubin(list, part);
    return CUCORE_OK;
}

static int cucorei_signature_compare(const void *a, const void *b) {
    const cucorei_signature *first = (const cucorei_signature *)a;
    const cucorei_signature *second = (const cucorei_signature *)b;
    if (first->length != second->length) return first->length < second->length ? -1 : 1;
    return memcmp(first->symbol, second->symbol, first->length);
}

/* The head of a code object's signatures, which follow it in one allocation. */
typedef struct cucorei_signature_list {
    size_t count;
} cucorei_signature_list;

/* Sets code->signatures, unless another thread does so first. */
static cucore_status cucorei_code_read_signatures(cucore_code *code) {
    cucorei_blob blob = {NULL, 0, 0, false};
    cucorei_blob_extend(&blob, sizeof(cucorei_signature_list));
    cucore_status status = cucorei_code_each_part(code, cucorei_signatures_read_part, &blob);
    if (blob.failed) status = CUCORE_ERROR_OUT_OF_MEMORY;
    if (status == CUCORE_OK) {
        cucorei_signature_list *list = (cucorei_signature_list *)(void *)blob.data;
        list->count = (blob.size - sizeof *list) / sizeof(cucorei_signature);
        qsort(list + 1, list->count, sizeof(cucorei_signature), cucorei_signature_compare);
        if (cucorei_atomic_compare_swap(&code->signatures, 0, (uintptr_t)list)) return CUCORE_OK;
    }
    cucorei_alloc_free(blob.data);
    return status;
}

/* Returns how likely a signature is to be from the part that the driver chose, given the
 * architectures that it reports. It prefers a cubin to PTX, and specific code to general code. A
 * cubin for the architecture of the chosen PTX was most likely made from that PTX. */
static int cucorei_signature_rank(const cucorei_signature *signature, size_t cubin_arch,
                                  size_t ptx_arch) {
    int rank = signature->arch.suffix ? 2 : 1;
    if (signature->kind == CUCORE_CODE_CUBIN && signature->arch.number == cubin_arch)
        return 2 + rank;
    return signature->arch.number == ptx_arch ? rank : 0;
}

/* Of the signatures from `first` to `last`, which are one kernel's in several parts of a fatbin,
 * gives the one from the part that the driver chose. If that part is compressed, any must do. */
static cucore_status cucorei_signatures_choose(const cucorei_signature *first,
                                               const cucorei_signature *last,
                                               cucorei_CUfunction function,
                                               const cucorei_signature **chosen) {
    size_t cubin_arch = 0, ptx_arch = 0;
    *chosen = first;
    if (first == last) return CUCORE_OK;
    CUCOREI_TRY(cucorei_function_get_attribute(function, CUCOREI_CU_FUNC_ATTRIBUTE_BINARY_VERSION,
                                               &cubin_arch));
    CUCOREI_TRY(
        cucorei_function_get_attribute(function, CUCOREI_CU_FUNC_ATTRIBUTE_PTX_VERSION, &ptx_arch));
    for (const cucorei_signature *each = first + 1; each <= last; each++)
        if (cucorei_signature_rank(each, cubin_arch, ptx_arch) >
            cucorei_signature_rank(*chosen, cubin_arch, ptx_arch))
            *chosen = each;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_code_get_signatures(cucore_code *code,
                                                         const cucorei_signature **all,
                                                         size_t *count) {
    if (!cucorei_atomic_load(&code->signatures)) CUCOREI_TRY(cucorei_code_read_signatures(code));
    const cucorei_signature_list *list =
        (const cucorei_signature_list *)cucorei_atomic_load_pointer(&code->signatures);
    *all = (const cucorei_signature *)(list + 1);
    *count = list->count;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_code_find_signature(cucore_code *code, const char *symbol,
                                                         cucorei_CUfunction function,
                                                         const cucorei_signature **signature) {
    cucorei_signature key = {symbol, strlen(symbol), CUCORE_CODE_CUBIN, {0, '\0'}, 0, {0}, false};
    const cucorei_signature *all = NULL;
    size_t count = 0;
    CUCOREI_TRY(cucorei_code_get_signatures(code, &all, &count));
    const cucorei_signature *first =
        (const cucorei_signature *)bsearch(&key, all, count, sizeof key, cucorei_signature_compare);
    const cucorei_signature *last = first;
    *signature = NULL;
    if (!first) return CUCORE_OK;
    while (first > all && cucorei_signature_compare(first - 1, &key) == 0) first--;
    while (last + 1 < all + count && cucorei_signature_compare(last + 1, &key) == 0) last++;
    return cucorei_signatures_choose(first, last, function, signature);
}
