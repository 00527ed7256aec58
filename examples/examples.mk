# Builds each examples/NAME.c. One that needs another library names its headers in NAME_NEEDS, and
# sets NAME_FLAGS and NAME_LIBS. Where those do not compile and link, it is left out with a note.

EXAMPLES := $(patsubst %.c,$(BUILD)/%,$(wildcard examples/*.c))
MPICC    ?= mpicc
NVCC     ?= $(or $(wildcard $(CUDA_HOME)/bin/nvcc),nvcc)

gl_interop_NEEDS := EGL/egl.h GL/glcorearb.h
gl_interop_LIBS  := -lEGL -lOpenGL

vulkan_interop_NEEDS := vulkan/vulkan.h
vulkan_interop_LIBS  := -lvulkan

mpi_stencil_NEEDS := mpi.h
mpi_stencil_FLAGS  = $(addprefix -isystem ,$(shell $(MPICC) --showme:incdirs 2>/dev/null))
mpi_stencil_LIBS   = $(or $(shell $(MPICC) --showme:link 2>/dev/null),-lmpi)

TOOLKIT_LIB64 = -L$(CUDA_HOME)/lib64 -Wl,-rpath,$(CUDA_HOME)/lib64

nccl_allreduce_NEEDS := nccl.h
nccl_allreduce_FLAGS  = -isystem $(CUDA_HOME)/include
nccl_allreduce_LIBS   = $(TOOLKIT_LIB64) -lnccl

conjugate_gradient_NEEDS := cublas_v2.h cusparse.h
conjugate_gradient_FLAGS  = -isystem $(CUDA_HOME)/include
conjugate_gradient_LIBS   = $(TOOLKIT_LIB64) -lcublas -lcusparse

burgers_NEEDS := cufft.h
burgers_FLAGS  = -isystem $(CUDA_HOME)/include
burgers_LIBS   = $(TOOLKIT_LIB64) -lcufft

decoder_NEEDS := cublas_v2.h
decoder_FLAGS  = -isystem $(CUDA_HOME)/include
decoder_LIBS   = $(TOOLKIT_LIB64) -lcublas

# A toolkit has its libraries in lib64, and NVIDIA's Python packages have theirs in lib.
EMBEDDED := $(BUILD)/objects/examples/embedded
embedded_kernels_NEEDS := cuda_runtime_api.h
embedded_kernels_FLAGS  = -isystem $(CUDA_HOME)/include -isystem $(EMBEDDED)
embedded_kernels_LIBS   = -L$(CUDA_HOME)/lib64 -L$(CUDA_HOME)/lib -lcudart_static -lstdc++

.PHONY: examples example-flags
examples: $(EXAMPLES)

# For the lint.
example-flags:
	@echo $(foreach name,$(notdir $(EXAMPLES)),$($(name)_FLAGS))

# These are for the recipes below, where $* is the example's name. Each example builds alone with
# `cc NAME.c`; here they share one copy of the implementation, to save time.
SHARE_IMPLEMENTATION := -DCUCOREI_IMPLEMENTED
example_can_build = $(shell echo 'int main(void) { return 0; }' | \
    $(CC) $($*_FLAGS) $(addprefix -include ,$($*_NEEDS)) -x c - -o /dev/null $($*_LIBS) \
    2>/dev/null && echo yes)
example_leave_out = @rm -f $@; echo '$* is left out: it needs $($*_NEEDS) and the library behind it'
example_compile   = $(if $(if $($*_NEEDS),$(example_can_build),yes), \
    $(compile_object) $($*_FLAGS) $(SHARE_IMPLEMENTATION),$(example_leave_out))
example_link      = if [ -f $< ]; then $(COMPILE) $^ -o $@ $($*_LIBS) $(LIBS); else rm -f $@; fi

$(call objects,examples/*.c): $(BUILD)/objects/examples/%.o: examples/%.c Makefile
	@mkdir -p $(@D)
	$(example_compile)

$(filter-out %/embedded_kernels,$(EXAMPLES)): $(IMPLEMENTATION)
$(EXAMPLES): $(BUILD)/examples/%: $(BUILD)/objects/examples/%.o
	@mkdir -p $(@D)
	@$(example_link)

# ---- embedded_kernels ----

ifeq ($(and $(NVCC),$(shell command -v '$(NVCC)')),)
$(call objects,examples/embedded_kernels.c): example_compile = \
    @rm -f $@; echo 'embedded_kernels is left out: it needs nvcc'
else
# It has its own copy of the implementation, since that one is built with CUDA_CORE_NO_COMPILE.
$(call objects,examples/embedded_kernels.c): SHARE_IMPLEMENTATION :=
$(call objects,examples/embedded_kernels.c) example-flags: $(EMBEDDED)/kernels_fatbin.h
$(BUILD)/examples/embedded_kernels: $(EMBEDDED)/kernels_fatbin.o $(EMBEDDED)/linked.o

$(EMBEDDED)/%_fatbin.c $(EMBEDDED)/%_fatbin.h: examples/embedded/%.cu packaging/cuda_core_embed_kernels
	NVCC='$(NVCC)' sh packaging/cuda_core_embed_kernels --archs '80 90' -o $(EMBEDDED)/$*_fatbin.c $<

$(EMBEDDED)/kernels_fatbin.o: $(EMBEDDED)/kernels_fatbin.c
	$(COMPILE) -c $< -o $@

$(EMBEDDED)/linked.o: examples/embedded/linked.cu examples/embedded/linked.h
	@mkdir -p $(@D)
	'$(NVCC)' -arch=compute_80 -code=sm_80,sm_90,compute_80 -c $< -o $@

-include $(EMBEDDED)/kernels_fatbin.c.d

# The lint needs the header that the tutorial's last step includes.
example-flags: $(EMBEDDED)/stamp_fatbin.h
$(EMBEDDED)/stamp_fatbin.h: examples/tutorial/stamp.cu packaging/cuda_core_embed_kernels
	NVCC='$(NVCC)' sh packaging/cuda_core_embed_kernels --archs 80 -o $(EMBEDDED)/stamp_fatbin.c $<
endif
