/* Memory and events between real processes. A pool that can be shared keeps all its memory in one
 * file. Plain memory moves into a file of its own when it is exported, which an importer opens
 * through the exporter, so only while that lives. */
#include "internal.h"

enum ticket_type { TICKET_POOL = 0x51B0001, TICKET_POOL_MEMORY, TICKET_PLAIN, TICKET_EVENT };

/* What the 64 bytes of a handle hold, and the start of a pool's file. It has no padding. */
struct ticket {
    int type, kind, device, file;
    int64_t exporter;
    uint64_t file_id, place, size;
};

#define POOL_FILE_SIZE ((uint64_t)1 << 40)

static struct allocation *imports;

static int issue(struct ticket ticket, drv_ipc_handle *data) {
    ticket.exporter = os_process_id();
    memset(data, 0, sizeof *data);
    memcpy(data, &ticket, sizeof ticket);
    return DRV_SUCCESS;
}

static struct ticket ticket_in(const drv_ipc_handle *data) {
    struct ticket ticket;
    memcpy(&ticket, data, sizeof ticket);
    return ticket;
}

/* pool is NULL for plain memory, and context for a pool's. */
static struct allocation *find_import(const struct pool *pool, const struct context *context,
                                      uint64_t place) {
    struct allocation *import = imports;
    while (import && (import->pool != pool || import->context != context || import->place != place))
        import = import->next_import;
    return import;
}

static struct allocation *add_import(int file, const struct ticket *ticket) {
    void *pages = os_map_file(file, ticket->place, ticket->size, NULL);
    struct allocation *import = allocation_add((enum memory_kind)ticket->kind, ticket->device,
                                               pages, ticket->size, BACKING_IMPORTED);
    import->next_import = imports;
    imports = import;
    process.live[SIM_IMPORTS]++;
    return import;
}

static void remove_import(struct allocation *import) {
    struct allocation **link = &imports;
    while (*link != import) link = &(*link)->next_import;
    *link = import->next_import;
    process.live[SIM_IMPORTS]--;
}

void ipc_let_go(struct allocation *allocation) {
    struct pool *pool = allocation->pool;
    if (allocation->backing == BACKING_IMPORTED) {
        remove_import(allocation);
    } else {
        allocation_paint(allocation, SIM_POISON); /* for an importer that is too late */
        if (!pool) os_close(allocation->file);
        /* The next allocation takes this place, and so has the same export data. */
        if (pool && allocation->place + os_whole_pages(allocation->size) == pool->file_used)
            pool->file_used = allocation->place;
    }
    os_renew_pages(drv_pointer_to(allocation->start), allocation->size, true);
}

/* ---- Pools ---- */

void ipc_open_pool_file(struct pool *pool) {
    struct ticket head = {.type = TICKET_POOL, .kind = (int)pool->kind, .device = pool->device};
    pool->file = os_create_file(POOL_FILE_SIZE);
    pool->file_used = os_whole_pages(sizeof head);
    os_write(pool->file, &head, sizeof head);
}

void ipc_place_in_pool(struct allocation *allocation) {
    struct pool *pool = allocation->pool;
    allocation->backing = BACKING_SHARED;
    allocation->place = pool->file_used;
    pool->file_used += os_whole_pages(allocation->size);
    if (pool->file_used > POOL_FILE_SIZE) fatal("a shared pool has used up its file");
    os_map_file(pool->file, allocation->place, allocation->size, drv_pointer_to(allocation->start));
    allocation_paint(allocation, SIM_UNINITIALISED);
}

int sim_cuMemPoolExportToShareableHandle(void *fd, drv_pool handle, int type,
                                         unsigned long long flags) {
    struct pool *pool = handle_find(handle, HANDLE_POOL);
    if (!pool || !pool->file || pool->imported ||
        type != DRV_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags)
        return DRV_ERROR_INVALID_VALUE;
    *(int *)fd = os_duplicate(pool->file, true);
    pool->exported = true;
    return DRV_SUCCESS;
}

int sim_cuMemPoolImportFromShareableHandle(drv_pool *handle, void *fd, int type,
                                           unsigned long long flags) {
    int file = (int)(intptr_t)fd;
    struct ticket head;
    if (type != DRV_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags) return DRV_ERROR_INVALID_VALUE;
    if (!os_read(file, &head, sizeof head) || head.type != TICKET_POOL) return DRV_ERROR_UNKNOWN;
    TRY(device_check(head.device));
    TRY(support_require(head.device, DRV_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES));
    struct pool *pool = pool_create((enum memory_kind)head.kind, head.device, handle);
    pool->imported = true;
    pool->file = os_duplicate(file, false);
    return DRV_SUCCESS;
}

int sim_cuMemPoolExportPointer(drv_ipc_handle *data, drv_address address) {
    const struct allocation *found = allocation_overlapping(address, 1);
    if (!found || found->start != address || !found->pool || !found->pool->exported ||
        found->backing != BACKING_SHARED || found->state == MEMORY_FREED)
        return DRV_ERROR_INVALID_VALUE;
    return issue((struct ticket){.type = TICKET_POOL_MEMORY,
                                 .kind = (int)found->kind,
                                 .device = found->device,
                                 .file_id = os_file_id(found->pool->file),
                                 .place = found->place,
                                 .size = found->size},
                 data);
}

int sim_cuMemPoolImportPointer(drv_address *address, drv_pool handle, drv_ipc_handle *data) {
    struct pool *pool = handle_find(handle, HANDLE_POOL);
    struct ticket ticket = ticket_in(data);
    if (!pool || !pool->imported || ticket.type != TICKET_POOL_MEMORY ||
        ticket.file_id != os_file_id(pool->file))
        return DRV_ERROR_INVALID_VALUE;
    struct allocation *import = find_import(pool, NULL, ticket.place); /* not counted */
    if (!import) {
        import = add_import(pool->file, &ticket);
        import->pool = pool;
        import->place = ticket.place;
        pool->used += import->size;
        for (int device = 0; device < MAX_DEVICES; device++)
            if (pool->kind == MEMORY_PINNED && pool->access[device]) pool->leaves_mapping = true;
    }
    *address = import->start;
    return DRV_SUCCESS;
}

/* ---- Plain memory ---- */

static void move_into_file(struct allocation *allocation) {
    void *pages = drv_pointer_to(allocation->start);
    allocation->backing = BACKING_SHARED;
    allocation->file = os_create_file(os_whole_pages(allocation->size));
    os_write(allocation->file, pages, allocation->size);
    os_map_file(allocation->file, 0, allocation->size, pages);
}

int sim_cuIpcGetMemHandle(drv_ipc_handle *data, drv_address address) {
    struct allocation *found = allocation_overlapping(address, 1);
    if (!found || found->kind != MEMORY_DEVICE || !found->context || found->opens ||
        found->state == MEMORY_FREED)
        return DRV_ERROR_INVALID_VALUE;
    TRY(support_check_plain_memory_ipc(found->device));
    if (!found->file) move_into_file(found);
    return issue((struct ticket){.type = TICKET_PLAIN,
                                 .kind = MEMORY_DEVICE,
                                 .device = found->device,
                                 .file = found->file,
                                 .file_id = os_file_id(found->file),
                                 .size = found->size},
                 data);
}

static int check_foreign(const struct ticket *ticket, int type) {
    if (ticket->type != type) return DRV_ERROR_INVALID_VALUE;
    return ticket->exporter == os_process_id() ? DRV_ERROR_INVALID_CONTEXT : DRV_SUCCESS;
}

static struct allocation *open_plain(const struct ticket *ticket) {
    int file = os_open_file_of((long)ticket->exporter, ticket->file);
    if (file < 0) return NULL;
    struct allocation *import =
        os_file_id(file) == ticket->file_id ? add_import(file, ticket) : NULL;
    os_close(file);
    if (!import) return NULL;
    import->context = context_current();
    import->place = ticket->file_id;
    return import;
}

int sim_cuIpcOpenMemHandle_v2(drv_address *address, drv_ipc_handle data, unsigned flags) {
    struct ticket ticket = ticket_in(&data);
    struct context *context = context_current();
    TRY(support_check_plain_memory_ipc(context->device));
    TRY(check_foreign(&ticket, TICKET_PLAIN));
    TRY(device_check(ticket.device));
    if (flags != DRV_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return DRV_ERROR_INVALID_VALUE;
    if (ticket.device != context->device && process.no_peers)
        return DRV_ERROR_PEER_ACCESS_UNSUPPORTED;
    struct allocation *import = find_import(NULL, context, ticket.file_id);
    if (!import && !(import = open_plain(&ticket))) return DRV_ERROR_INVALID_HANDLE;
    if (ticket.device != context->device) context->reaches[ticket.device] = true;
    import->opens++;
    *address = import->start;
    return DRV_SUCCESS;
}

int sim_cuIpcCloseMemHandle(drv_address address) {
    struct allocation *import;
    TRY(queue_wait_for_context(context_current()));
    TRY(allocation_find_for_free(address, &import));
    if (!import->opens) return violation(DRV_ERROR_INVALID_VALUE, "%#llx was not opened", address);
    if (--import->opens == 0) allocation_free(import);
    return DRV_SUCCESS;
}

/* ---- Events ---- */

int sim_cuIpcGetEventHandle(drv_ipc_handle *data, drv_event handle) {
    TRY(event_share(handle));
    return issue((struct ticket){.type = TICKET_EVENT, .place = drv_address_of(handle)}, data);
}

int sim_cuIpcOpenEventHandle(drv_event *handle, drv_ipc_handle data) {
    struct ticket ticket = ticket_in(&data);
    TRY(support_require(context_current()->device, DRV_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED));
    TRY(check_foreign(&ticket, TICKET_EVENT));
    event_open_imported(handle);
    return DRV_SUCCESS;
}
