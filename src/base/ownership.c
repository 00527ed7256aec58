#include "internal.h"

/* ---- The ownership record ---- */

static inline cucore_ownership cucorei_ownership_of_kind(cucore_ownership_kind kind) {
    cucore_ownership ownership;
    memset(&ownership, 0, sizeof ownership);
    ownership.kind = kind;
    return ownership;
}

CUDA_CORE_API cucore_ownership cucore_borrowed(void) {
    return cucorei_ownership_of_kind(CUCORE_BORROWED);
}

CUDA_CORE_API cucore_ownership cucore_owned(void) {
    return cucorei_ownership_of_kind(CUCORE_OWNED);
}

CUDA_CORE_API cucore_ownership cucore_mr_deallocates(cucore_mr *mr, cucore_stream *stream) {
    cucore_ownership ownership = cucorei_ownership_of_kind(CUCORE_MR_DEALLOCATES);
    ownership.as.mr.mr = mr;
    ownership.as.mr.stream = stream;
    return ownership;
}

CUDA_CORE_API cucore_ownership cucore_owner_ref(void *object, void (*retain)(void *),
                                                void (*release)(void *)) {
    cucore_ownership ownership = cucorei_ownership_of_kind(CUCORE_OWNER_REF);
    ownership.as.owner.object = object;
    ownership.as.owner.retain = retain;
    ownership.as.owner.release = release;
    return ownership;
}

CUDA_CORE_API cucore_ownership cucore_ownership_of(const void *object) {
    const cucorei_object *found = cucorei_object_recognise(object, __func__);
    if (!found) return cucore_borrowed();
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    cucore_ownership record = found->ownership;
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
    return record;
}

CUCOREI_SHARED void cucorei_ownership_replace(cucorei_object *object, cucore_ownership record) {
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    object->ownership = record;
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
}

CUCOREI_SHARED cucore_status cucorei_ownership_check(const cucore_ownership *ownership,
                                                     const char *type, cucore_ownership_kind also) {
    static const char *const names[] = {"borrowed", "mr_deallocates", "owner_ref", "owned"};
    unsigned kind = (unsigned)ownership->kind;
    if (kind >= CUCOREI_COUNT(names)) return CUCOREI_INVALID("%u is no ownership kind", kind);
    if (kind != CUCORE_BORROWED && kind != CUCORE_OWNER_REF && kind != (unsigned)also)
        return CUCOREI_INVALID("ownership %s does not fit %s %s; use borrowed or owner_ref%s%s",
                               names[kind], cucorei_message_article(type), type, also ? " or " : "",
                               also ? names[also] : "");
    if (kind == CUCORE_OWNER_REF && ownership->as.owner.retain && !ownership->as.owner.release)
        return CUCOREI_INVALID("ownership owner_ref has a retain but no release");
    return CUCORE_OK;
}

CUCOREI_SHARED inline void cucorei_object_adopt(void *created, cucore_ownership ownership) {
    ((cucorei_object *)created)->ownership = ownership;
    if (ownership.kind == CUCORE_OWNER_REF)
        cucorei_callback_run(ownership.as.owner.retain, ownership.as.owner.object);
}

CUCOREI_SHARED void cucorei_object_set_owner(void *created, void *owner) {
    cucorei_object *object = (cucorei_object *)created;
    object->ownership = cucore_owner_ref(owner, cucore_retain, cucore_release);
    object->holds_owner = true;
    cucorei_object_hold(owner);
}
