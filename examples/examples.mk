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

# These are for the recipes below, where $* is the example's name. Each example builds alone with
# `cc NAME.c`; here they share one copy of the implementation, to save time.
example_can_build = $(shell echo 'int main(void) { return 0; }' | \
    $(CC) $($*_FLAGS) $(addprefix -include ,$($*_NEEDS)) -x c - -o /dev/null $($*_LIBS) \
    2>/dev/null && echo yes)
example_leave_out = @rm -f $@; echo '$* is left out: it needs $($*_NEEDS) and the library behind it'
example_compile   = $(if $(if $($*_NEEDS),$(example_can_build),yes), \
    $(compile_object) $($*_FLAGS) -DCUCOREI_IMPLEMENTED,$(example_leave_out))
example_link      = if [ -f $< ]; then $(COMPILE) $^ -o $@ $($*_LIBS) $(LIBS); else rm -f $@; fi

# saxpy.c, the README's program, counts on the implementation to include stdio.h.
$(call objects,examples/saxpy.c): OBJECT_FLAGS := -include stdio.h

$(call objects,examples/*.c): $(BUILD)/objects/examples/%.o: examples/%.c Makefile
	@mkdir -p $(@D)
	$(example_compile)

$(EXAMPLES): $(BUILD)/examples/%: $(BUILD)/objects/examples/%.o $(IMPLEMENTATION)
	@mkdir -p $(@D)
	@$(example_link)
