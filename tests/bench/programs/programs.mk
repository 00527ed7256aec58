# The programs that the benchmarks' parts `programs` and `frame_loop` run. All are release builds.

PROGRAMS        := $(BUILD)/programs
PROGRAM_SOURCES := tests/bench/programs
PROGRAM_NAMES   := solver decoder frames
PROGRAM_ARCHS   ?= 80 90
PROGRAM_HEADERS := $(wildcard $(addprefix $(PROGRAM_SOURCES)/,*.h */*.h *.cu)) tests/bench/measure.h
PROGRAM_OBJECTS := $(call objects,$(PROGRAM_SOURCES)/*.c $(PROGRAM_SOURCES)/*/*.c)
MEASURE_OBJECT  := $(call objects,tests/bench/measure.c)

# A toolkit has its libraries in lib64, and NVIDIA's Python packages have theirs in lib.
toolkit_paths := $(foreach folder,lib64 lib,-L$(CUDA_HOME)/$(folder) -Wl,-rpath,$(CUDA_HOME)/$(folder))
solver_PROGRAM_LIBS  := -lcublas -lcusparse
decoder_PROGRAM_LIBS := -lcublas

# The versions on the runtime use calls as CUDA 13 declares them.
can_build_programs = $(shell command -v '$(NVCC)' >/dev/null && \
    echo '_Static_assert(CUBLAS_VER_MAJOR >= 13, ""); int main(void) { return 0; }' | \
    $(CC) -isystem $(CUDA_HOME)/include -include cublas_v2.h -include cusparse.h -x c - -o /dev/null \
    $(toolkit_paths) $(solver_PROGRAM_LIBS) 2>/dev/null && echo yes)

.PHONY: bench-programs
bench-programs: $(foreach name,$(PROGRAM_NAMES),$(PROGRAMS)/$(name)/library $(PROGRAMS)/$(name)/runtime)
bench-programs: $(PROGRAMS)/write_model

# The test of the toolkit takes a moment, which other goals should not pay for.
ifneq ($(filter bench,$(MAKECMDGOALS)),)
bench: $(if $(and $(call wants_part,programs),$(can_build_programs)),bench-programs)
endif
bench: $(if $(call wants_part,frame_loop),$(PROGRAMS)/frame_loop)

$(PROGRAM_OBJECTS): FLAVOUR = $(RELEASE_FLAGS) -isystem $(CUDA_HOME)/include
$(PROGRAM_OBJECTS): $(JOINED) $(PROGRAM_HEADERS)

$(PROGRAMS)/write_model: $(call objects,$(PROGRAM_SOURCES)/decoder/write_model.c) $(MEASURE_OBJECT)
	@mkdir -p $(@D)
	$(COMPILE) $^ -o $@ $(LIBS)

$(PROGRAMS)/frame_loop: examples/frame_loop.c examples/example.h $(SHIPPED_CODE)
	@mkdir -p $(@D)
	$(CC) -std=c11 $(RELEASE_FLAGS) $(SHARE_IMPLEMENTATION) $< $(SHIPPED_CODE) -o $@ $(LIBS)

# ---- The two versions of each program ----

$(PROGRAMS)/%/kernels_fatbin.c: $(PROGRAM_SOURCES)/%/kernels.cu $(PROGRAM_HEADERS)
	NVCC='$(NVCC)' sh packaging/cuda_core_embed_kernels --archs '$(PROGRAM_ARCHS)' -o $@ $<

$(PROGRAMS)/%/runtime.o: $(PROGRAM_SOURCES)/%/runtime.cu $(PROGRAM_SOURCES)/%/kernels.cu $(PROGRAM_HEADERS)
	@mkdir -p $(@D)
	'$(NVCC)' $(RELEASE_LEVEL) -c $< -o $@ \
	    $(foreach arch,$(PROGRAM_ARCHS),-gencode 'arch=compute_$(arch),code=[sm_$(arch),compute_$(arch)]')

shared_objects = $(MEASURE_OBJECT) $(filter-out %/library.o %/write_model.o, \
    $(call objects,$(PROGRAM_SOURCES)/main.c $(PROGRAM_SOURCES)/$(1)/*.c))

define program_rules
$(PROGRAMS)/$(1)/library: $(call shared_objects,$(1)) $(PROGRAMS)/$(1)/kernels_fatbin.c $(SHIPPED_CODE) \
    $(call objects,$(PROGRAM_SOURCES)/on_library.c $(PROGRAM_SOURCES)/$(1)/library.c)
	$$(COMPILE) $$^ -o $$@ $$(toolkit_paths) $$($(1)_PROGRAM_LIBS) $$(LIBS)

$(PROGRAMS)/$(1)/runtime: $(call shared_objects,$(1)) $(PROGRAMS)/$(1)/runtime.o
	$$(COMPILE) $$^ -o $$@ $$(toolkit_paths) $$($(1)_PROGRAM_LIBS) -lcudart_static -lstdc++ $$(LIBS)
endef
$(foreach name,$(PROGRAM_NAMES),$(eval $(call program_rules,$(name))))
