# The checks against the real OpenGL and Vulkan, and what the benchmarks link for those. Each needs
# what its example needs, and is left out in the same way.

gl_NEEDS     = $(gl_interop_NEEDS)
gl_LIBS      = $(gl_interop_LIBS)
vulkan_NEEDS = $(vulkan_interop_NEEDS)
vulkan_LIBS  = $(vulkan_interop_LIBS)

.PHONY: graphics
graphics: $(BUILD)/graphics/gl $(BUILD)/graphics/vulkan
test: graphics

$(call objects,tests/graphics/*.c): $(BUILD)/objects/tests/graphics/%.o: tests/graphics/%.c Makefile
	@mkdir -p $(@D)
	$(example_compile)

$(BUILD)/graphics/%: $(BUILD)/objects/tests/graphics/%.o $(IMPLEMENTATION)
	@mkdir -p $(@D)
	@$(example_link)

libs_if_found = $(shell $(CC) $(addprefix -include ,$($(1)_NEEDS)) -E -x c /dev/null >/dev/null 2>&1 && \
    echo $($(1)_LIBS))
GRAPHICS_LIBS = $(call libs_if_found,gl) $(call libs_if_found,vulkan)
