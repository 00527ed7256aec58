/* Set-up for the cases that compile, link and cache. */
#ifndef COMPILE_SUPPORT_H
#define COMPILE_SUPPORT_H

#include "support.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define OPTIONS(...) ((cucore_compile_options){__VA_ARGS__})
#define LINK_OPTIONS(...) ((cucore_link_options){__VA_ARGS__})
#define INPUTS(...) ((cucore_code *const[]){__VA_ARGS__, NULL})

/* As NEEDS_NVRTC, which they include. */
void needs_nvjitlink(void);
void needs_nvvm(void);

/* From 12.9 on. The cases do not hold earlier tools to what those of 12.0 cannot do. */
bool tools_are_recent(void);

/* A new working folder, with spaces, accents and kanji in its name. Leaving removes it, and
 * releases all the code that has been lent. */
void scratch_enter(void);
void scratch_leave(void);
void put_bytes(const char *path, const void *bytes, size_t size); /* makes its folders */
void put_text(const char *path, const char *text);
char *get_bytes(const char *path, size_t *size); /* the caller frees it */

/* What a folder holds, by how the names end. */
typedef struct folder_facts {
    size_t count, bytes;
    char path[512]; /* of one of them */
} folder_facts;
folder_facts files_in(const char *folder, const char *ending); /* less the cache's ledger */

/* These are for sm_90 unless the options say otherwise. The first three lend. */
cucore_code *lend(cucore_code *code);
cucore_code *compiled(const char *source, cucore_compile_options options);
cucore_code *linked(cucore_code *const *inputs, cucore_link_options options);
cucore_status compile_status(const char *source, cucore_compile_options options);
cucore_status link_status(cucore_code *const *inputs, cucore_link_options options);
const char *ptx_of(const char *source, cucore_compile_options options);

bool code_has(const cucore_code *code, const char *text);
bool same_code(const cucore_code *a, const cucore_code *b);

enum { LOG_SIZE = 16384 };
void copy_log(void *kept, const char *text); /* to LOG_SIZE bytes */

/* The kernel takes a pointer, and must store the value there. */
void check_stores(rig *r, cucore_code *code, const char *kernel, unsigned value);

extern const char small_ptx[];   /* a kernel `put` that stores 42 */
extern const char small_nvvm[];  /* the same, by way of libdevice */
extern const char caller_cuda[]; /* a kernel `put` that stores twice(21) */
extern const char callee_cuda[]; /* twice */

#endif
