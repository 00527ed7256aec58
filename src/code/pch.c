#include "internal.h"

/* ---- The folders for precompiled headers ----
 *
 * NVRTC would go on using a precompiled header whose source has changed, so each version of the
 * headers gets a folder of its own.
 *
 * A precompiled header is good only for the process that made it, and NVRTC replaces one that is
 * not, which breaks another compilation that is reading it. So each compilation locks one of
 * several numbered slots in that folder. A process tries its last slot first, and so finds its own
 * files again. There are only ever as many slots as compilations have run at once. */

enum { CUCOREI_PCH_SLOTS = 256 };

/* Writes the path of a slot's folder, followed by `ending`. Returns false if it does not fit. */
static bool cucorei_pch_slot_path(const char *parent, uint64_t version, unsigned slot,
                                  const char *ending, char path[CUCOREI_PATH_SIZE]) {
    char name[48];
    snprintf(name, sizeof name, "%016llx/%u%s", (unsigned long long)version, slot, ending);
    return cucorei_path_join(path, parent, strlen(parent), name);
}

CUCOREI_SHARED void cucorei_pch_begin(const cucorei_build *build, cucorei_bytes probes,
                                      cucorei_pch_slot *slot, cucorei_blob *flags) {
    const char *parent = build->options.pch_dir;
    unsigned first = (unsigned)cucorei_atomic_load(&cucorei_globals.pch_slot);
    char *path = slot->folder;
    cucorei_hash version = {0, 0};
    cucorei_hash_bytes(&version, probes.data, probes.size);
    cucorei_headers_hash(&version, build->options.headers);
    if (!cucorei_pch_slot_path(parent, version.low, first, "", path)) return;
    cucorei_folder_create_with_parents(path);
    for (unsigned tried = 0; tried <= CUCOREI_PCH_SLOTS; tried++) {
        unsigned number = tried ? tried - 1 : first;
        if (!cucorei_pch_slot_path(parent, version.low, number, ".lock", path)) return;
        slot->lock = cucorei_file_try_lock(path);
        if (!slot->lock) continue;
        cucorei_atomic_store(&cucorei_globals.pch_slot, number);
        cucorei_pch_slot_path(parent, version.low, number, "", path);
        cucorei_folder_create_with_parents(path);
        cucorei_blob_append_string(flags, "", "--pch");
        cucorei_blob_append_string(flags, "--pch-dir=", path);
        return;
    }
}

static void cucorei_pch_remove_file(void *argument, const char *name) {
    const char *folder = (const char *)argument;
    char path[CUCOREI_PATH_SIZE];
    if (strstr(name, ".pch") && cucorei_path_join(path, folder, strlen(folder), name))
        cucorei_file_remove(path);
}

CUCOREI_SHARED void cucorei_pch_end(cucorei_pch_slot *slot, bool is_spoilt) {
    if (!slot->lock) return;
    if (is_spoilt) cucorei_folder_list(slot->folder, cucorei_pch_remove_file, slot->folder);
    fclose(slot->lock);
}
