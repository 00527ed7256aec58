#include "internal.h"

/* ---- IPC descriptors, and passing them on ----
 *
 * A descriptor wraps the driver's handle in a fixed format with a magic number, a version, the
 * exporter's identity and a checksum. With those, an importer can say what is wrong with bytes that
 * are damaged or out of date, before the driver sees them. */

#define CUCOREI_IPC_MAGIC "cucoreIP"
enum { CUCOREI_IPC_VERSION = 2 };

CUCOREI_SHARED void cucorei_ipc_encode(cucorei_ipc_fields *ipc, cucorei_ipc_kind kind,
                                       cucore_ipc_descriptor *descriptor) {
    memcpy(ipc->magic, CUCOREI_IPC_MAGIC, sizeof ipc->magic);
    /* Version 2 only adds a kind, so older libraries are still given all that they can read. */
    ipc->version = kind == CUCOREI_IPC_VIRTUAL_BUFFER ? 2 : 1;
    ipc->kind = (uint32_t)kind;
    ipc->exporter = cucorei_identity_get();
    ipc->checksum = cucorei_checksum(ipc, offsetof(cucorei_ipc_fields, checksum));
    memcpy(descriptor, ipc, sizeof *ipc);
}

static const char *cucorei_ipc_kind_name(uint32_t kind) {
    switch (kind) {
    case CUCOREI_IPC_POOL: return "a pool";
    case CUCOREI_IPC_EVENT: return "an event";
    default: return "a buffer";
    }
}

/* Returns whether the descriptor's kind is known, and can have the kind of memory that it gives. */
static bool cucorei_ipc_kinds_agree(const cucorei_ipc_fields *ipc) {
    bool on_device = ipc->memory_kind == CUCORE_MEMORY_DEVICE;
    switch (ipc->kind) {
    case CUCOREI_IPC_POOL:
    case CUCOREI_IPC_POOL_BUFFER: return on_device || ipc->memory_kind == CUCORE_MEMORY_PINNED;
    case CUCOREI_IPC_PLAIN_BUFFER: return on_device;
    case CUCOREI_IPC_VIRTUAL_BUFFER: return on_device && ipc->version >= 2;
    case CUCOREI_IPC_EMPTY_BUFFER:
        return cucorei_memory_kind_name((int32_t)ipc->memory_kind) != NULL;
    default: return ipc->kind == CUCOREI_IPC_EVENT;
    }
}

CUCOREI_SHARED cucore_status cucorei_ipc_decode(const void *descriptor, size_t size,
                                                cucorei_ipc_kind wanted, cucorei_ipc_fields *ipc) {
    CUCOREI_NEED(descriptor);
    if (size < sizeof *ipc)
        return CUCOREI_INVALID("the descriptor is cut short: it has %zu of %zu bytes", size,
                               sizeof *ipc);
    memcpy(ipc, descriptor, sizeof *ipc);
    if (memcmp(ipc->magic, CUCOREI_IPC_MAGIC, sizeof ipc->magic) != 0)
        return CUCOREI_INVALID("these bytes are no IPC descriptor: the magic number is missing");
    if (ipc->version > CUCOREI_IPC_VERSION)
        return CUCOREI_UNSUPPORTED(
            "the descriptor has format version %u, and this library reads up to %d; update it",
            (unsigned)ipc->version, CUCOREI_IPC_VERSION);
    if (!ipc->version || !cucorei_ipc_kinds_agree(ipc) ||
        ipc->checksum != cucorei_checksum(ipc, offsetof(cucorei_ipc_fields, checksum)))
        return CUCOREI_INVALID("the descriptor is damaged");
    if (CUCOREI_MIN(ipc->kind, (uint32_t)CUCOREI_IPC_PLAIN_BUFFER) == (uint32_t)wanted)
        return CUCORE_OK;
    return CUCOREI_INVALID("the descriptor is of %s, not %s", cucorei_ipc_kind_name(ipc->kind),
                           cucorei_ipc_kind_name(wanted));
}

CUCOREI_SHARED cucore_status cucorei_ipc_check_exporter(const cucorei_ipc_fields *ipc) {
    const cucorei_identity *exporter = &ipc->exporter;
    cucorei_identity me = cucorei_identity_get();
    if (exporter->boot && me.boot && exporter->boot != me.boot)
        return CUCOREI_UNSUPPORTED("the descriptor is from another machine, or from before a "
                                   "restart; between machines, copy with MPI or NCCL");
    if (memcmp(exporter, &me, sizeof me) == 0)
        return CUCOREI_UNSUPPORTED("this process exported it, and the driver imports only from "
                                   "others; use the object itself");
    if (exporter->realm != me.realm || !cucorei_process_has_ended(exporter)) return CUCORE_OK;
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND, "the exporter, process %llu, has ended",
                        (unsigned long long)exporter->pid);
}

/* Sends or receives all the bytes of a descriptor, however many calls that takes. The file
 * descriptor *fd travels with the first bytes. */
static cucore_status cucorei_ipc_transfer_all(int socket, bool sending, unsigned char *bytes,
                                              int *fd) {
    if (!CUCOREI_HAS_DESCRIPTORS)
        return CUCOREI_UNSUPPORTED(
            "Unix sockets are for Linux; send the descriptor's bytes any other way");
    for (size_t done = 0; done < CUCORE_IPC_SIZE;) {
        long long moved =
            cucorei_socket_transfer(socket, sending, bytes + done, CUCORE_IPC_SIZE - done, fd);
        if (moved < 0 && errno == EINTR) continue;
        if (!moved || (moved < 0 && (errno == EPIPE || errno == ECONNRESET)))
            return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                                "the other process closed the socket after %zu of %d bytes", done,
                                CUCORE_IPC_SIZE);
        if (moved < 0)
            return CUCOREI_INVALID("%s on socket %d failed: %s", sending ? "sending" : "receiving",
                                   socket, strerror(errno));
        done += (size_t)moved;
        if (sending) *fd = -1;
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_ipc_send(int socket, const cucore_ipc_descriptor *descriptor,
                                            int fd) {
    CUCOREI_ENTER();
    CUCOREI_NEED(descriptor);
    cucore_ipc_descriptor copy = *descriptor;
    return cucorei_ipc_transfer_all(socket, true, copy.bytes, &fd);
}

CUDA_CORE_API cucore_status cucore_ipc_receive(int socket, cucore_ipc_descriptor *descriptor,
                                               int *fd) {
    cucore_ipc_descriptor arrived;
    int received = -1;
    if (fd) *fd = -1;
    CUCOREI_ENTER_WITH(descriptor);
    cucore_status status = cucorei_ipc_transfer_all(socket, false, arrived.bytes, &received);
    if (status == CUCORE_OK) *descriptor = arrived;
    if (status == CUCORE_OK && fd)
        *fd = received;
    else if (received >= 0)
        cucorei_fd_close(received);
    return status;
}
