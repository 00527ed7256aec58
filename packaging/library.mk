# `make library`: a shared and a static library, and their declarations, for other languages.

LIBRARY := $(BUILD)/library

ifeq ($(EXE),)
SHARED_LIBRARY := $(LIBRARY)/libcuda_core.so
# The library's calls to its own public functions stay direct, and can be inlined. So they also
# cannot end up in another copy of the library that the process has loaded.
LIBRARY_FLAGS  := -fPIC -fno-semantic-interposition
SHARED_FLAGS   := -Wl,-soname,libcuda_core.so -Wl,-Bsymbolic-functions
else
SHARED_LIBRARY := $(LIBRARY)/cuda_core.dll
# MinGW would otherwise export its own helpers for thread-locals.
SHARED_FLAGS   := -Wl,--exclude-libs,ALL
endif

.PHONY: library
library: $(SHARED_LIBRARY) $(LIBRARY)/libcuda_core.a $(LIBRARY)/cuda_core_declarations.h

$(LIBRARY)/cuda_core.o: FLAVOUR = $(RELEASE_FLAGS) $(LIBRARY_FLAGS)
$(LIBRARY)/cuda_core.o: $(JOINED) Makefile packaging/library.mk
	@mkdir -p $(@D)
	$(COMPILE) -DCUDA_CORE_IMPLEMENTATION -DCUDA_CORE_EXPORT_INLINE -x c -c $< -o $@

$(SHARED_LIBRARY): $(LIBRARY)/cuda_core.o
	$(CC) $(CFLAGS) -shared $(SHARED_FLAGS) $(LDFLAGS) $< -o $@ $(LIBS)

$(LIBRARY)/libcuda_core.a: $(LIBRARY)/cuda_core.o
	$(AR) rcs $@ $<

$(LIBRARY)/cuda_core_declarations.h: $(JOINED) packaging/declarations.sh packaging/declarations.awk
	@mkdir -p $(@D)
	CC='$(CC)' sh packaging/declarations.sh $< $(filter -DCUDA_CORE_NO_%,$(CFLAGS)) >$@
