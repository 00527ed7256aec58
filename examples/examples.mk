# Builds each examples/NAME.c. One that needs another library names its headers in NAME_NEEDS, and
# sets NAME_FLAGS and NAME_LIBS. Where those do not compile and link, it is left out with a note.

EXAMPLES := $(patsubst %.c,$(BUILD)/%,$(wildcard examples/*.c))
MPICC    ?= mpicc

gl_interop_NEEDS := EGL/egl.h GL/glcorearb.h
gl_interop_LIBS  := -lEGL -lOpenGL

vulkan_interop_NEEDS := vulkan/vulkan.h
vulkan_interop_LIBS  := -lvulkan

mpi_stencil_NEEDS := mpi.h
mpi_stencil_FLAGS  = $(addprefix -isystem ,$(shell $(MPICC) --showme:incdirs 2>/dev/null))
mpi_stencil_LIBS   = $(or $(shell $(MPICC) --showme:link 2>/dev/null),-lmpi)

nccl_allreduce_NEEDS := nccl.h
nccl_allreduce_FLAGS  = -isystem $(CUDA_HOME)/include
nccl_allreduce_LIBS   = -L$(CUDA_HOME)/lib64 -Wl,-rpath,$(CUDA_HOME)/lib64 -lnccl

.PHONY: examples example-flags
examples: $(EXAMPLES)

# For the lint.
example-flags:
	@echo $(foreach name,$(notdir $(EXAMPLES)),$($(name)_FLAGS))

# These are for the recipe below, where $* is the example's name. Each example builds alone with
# `cc NAME.c`; here all but saxpy share one copy of the implementation, to save time.
example_can_build = $(shell echo 'int main(void) { return 0; }' | \
    $(CC) $($*_FLAGS) $(addprefix -include ,$($*_NEEDS)) -x c - -o /dev/null $($*_LIBS) \
    2>/dev/null && echo yes)
example_shares    = $(if $(filter saxpy,$*),,-DCUCOREI_IMPLEMENTED $(IMPLEMENTATION))
example_build     = $(COMPILE) $($*_FLAGS) $< $(example_shares) -o $@ $($*_LIBS) $(LIBS)
example_leave_out = @rm -f $@; echo '$* is left out: it needs $($*_NEEDS) and the library behind it'

$(BUILD)/examples/%: examples/%.c $(IMPLEMENTATION) $(wildcard examples/*.h dlpack/*.h)
	@mkdir -p $(@D)
	$(if $(if $($*_NEEDS),$(example_can_build),yes),$(example_build),$(example_leave_out))
