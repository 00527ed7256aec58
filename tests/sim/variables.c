/* A library's variables. They are found only in PTX, declared one to a line, and their initial
 * values must be integers. */
#include "code.h"

struct variable {
    const char *line;              /* of its declaration */
    unsigned long long context_id; /* 0 for a managed one, which all contexts share */
    struct allocation *allocation;
    struct variable *next;
};

struct declaration {
    const char *line, *values; /* values may be NULL */
    size_t item_size, size;
    bool managed;
};

/* As in ".visible .global .align 4 .b8 table[8] = {1, 2};" */
static bool read_declaration(const char *line, const char *name, struct declaration *found) {
    char head[256], word[200];
    size_t length = strcspn(line, "=;\n"), bits = 0, count = 1;
    snprintf(head, sizeof head, " %.*s", (int)length, line);
    const char *align = strstr(head, ".align");
    if (!align || !(strstr(head, " .global ") || strstr(head, " .const "))) return false;
    if (sscanf(align, ".align %*d .%*c%3zu %199[^[ ][%9zu", &bits, word, &count) < 2) return false;
    *found = (struct declaration){line, line[length] == '=' ? line + length : NULL, bits / 8,
                                  bits / 8 * count, strstr(head, ".managed") != NULL};
    return strcmp(word, name) == 0;
}

static bool find_declaration(const char *text, const char *name, struct declaration *found) {
    for (const char *line = text; *line; line += strspn(line, "\n")) {
        if (read_declaration(line, name, found)) return true;
        line += strcspn(line, "\n");
    }
    return false;
}

static void initialise(char *bytes, const struct declaration *declared) {
    const char *at = declared->values;
    memset(bytes, 0, declared->size);
    for (size_t offset = 0; at && offset < declared->size; offset += declared->item_size) {
        char *end;
        long long value = strtoll(at + strspn(at, "={, "), &end, 0);
        memcpy(bytes + offset, &value, declared->item_size);
        at = *end == ',' ? end : NULL;
    }
}

static struct allocation *storage_of(struct library *library, const struct declaration *declared) {
    const struct context *context = context_current();
    unsigned long long context_id = declared->managed ? 0 : context->id;
    for (struct variable *known = library->variables; known; known = known->next) {
        if (known->line == declared->line && known->context_id == context_id)
            return known->allocation;
    }
    struct allocation *allocation =
        allocation_create(declared->managed ? MEMORY_MANAGED : MEMORY_DEVICE, context->device,
                          declared->size, BACKING_ANY);
    if (!allocation) return NULL;
    allocation->state = MEMORY_LIVE;
    allocation->free_requested = true; /* so that freeing it is a violation */
    initialise(drv_pointer_to(allocation->start), declared);
    struct variable *variable = new_zeroed(sizeof *variable);
    *variable = (struct variable){declared->line, context_id, allocation, library->variables};
    library->variables = variable;
    return allocation;
}

static int get_variable(drv_address *address, size_t *size, drv_library handle, const char *name,
                        bool managed) {
    struct library *library;
    struct declaration declared;
    TRY(library_find_loaded(handle, &library));
    if (!library->image.is_text) return DRV_ERROR_NOT_SUPPORTED;
    if (!find_declaration(library->image.bytes, name, &declared) || declared.managed != managed)
        return DRV_ERROR_NOT_FOUND;
    const struct allocation *allocation = storage_of(library, &declared);
    if (!allocation) return DRV_ERROR_OUT_OF_MEMORY;
    if (address) *address = allocation->start;
    if (size) *size = declared.size;
    return DRV_SUCCESS;
}

int sim_cuLibraryGetGlobal(drv_address *address, size_t *size, drv_library handle,
                           const char *name) {
    return get_variable(address, size, handle, name, false);
}

int sim_cuLibraryGetManaged(drv_address *address, size_t *size, drv_library handle,
                            const char *name) {
    return get_variable(address, size, handle, name, true);
}

void variables_free(struct library *library) {
    while (library->variables) {
        struct variable *variable = library->variables;
        library->variables = variable->next;
        allocation_free(variable->allocation);
        free(variable);
    }
}
