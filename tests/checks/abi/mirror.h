/* Compile-time comparisons of a struct with its mirror, whose name has cucorei_ in front. */
#pragma once
#include <stddef.h>

#define MIRROR(name)                                               \
    _Static_assert(sizeof(name) == sizeof(cucorei_##name) &&       \
                       _Alignof(name) == _Alignof(cucorei_##name), \
                   "size or alignment of " #name)

#define MEMBER_SIZE(type, member) sizeof(((type *)0)->member)

#define RENAMED_MEMBER(name, theirs, ours)                                             \
    _Static_assert(offsetof(name, theirs) == offsetof(cucorei_##name, ours) &&         \
                       MEMBER_SIZE(name, theirs) == MEMBER_SIZE(cucorei_##name, ours), \
                   "offset or size of " #name "." #theirs)

#define MEMBER(name, member) RENAMED_MEMBER(name, member, member)
