# Everything but lint and interop needs only a C compiler and make.

BUILD     ?= build
CFLAGS    ?= -O2 -g
CUDA_HOME ?= /usr/local/cuda
WARNINGS  := -Wall -Wextra -Wconversion -Wshadow
COMPILE    = $(CC) -std=c11 $(WARNINGS) $(CFLAGS) -I.

ifeq ($(findstring mingw,$(shell $(CC) -dumpmachine)),)
LIBS        := -pthread -ldl -lm
DRIVER_FILE := sim/libcuda.so.1
NVML_FILE   := sim/libnvidia-ml.so.1
else
# A DLL is found beside the program.
EXE         := .exe
LIBS        := -static -pthread
DRIVER_FILE := nvcuda.dll
NVML_FILE   := nvml.dll
endif

objects = $(patsubst %.c,$(BUILD)/objects/%.o,$(wildcard $(1)))

SIM            := $(BUILD)/$(DRIVER_FILE)
SIM_NVML       := $(BUILD)/$(NVML_FILE)
IMPLEMENTATION := $(call objects,tests/implementation.c)
SUITE_OBJECTS  := $(call objects,tests/harness/*.c tests/sim_cases/*.c tests/cases/*.c)

.PHONY: all run test suite coverage bench header api lint format clean
all: examples

run: $(BUILD)/examples/tour
	@$<

suite: $(BUILD)/tests$(EXE) $(SIM) $(SIM_NVML) $(BUILD)/has_gpu$(EXE)

test: suite examples
	@CC='$(CC)' CUDA_HOME='$(CUDA_HOME)' sh tests/run.sh '$(BUILD)'

coverage:
	@sh tools/coverage.sh '$(BUILD)'

bench: $(BUILD)/bench
	@LD_LIBRARY_PATH=$${LD_LIBRARY_PATH:+$$LD_LIBRARY_PATH:}'$(CUDA_HOME)/lib64' $< $(BENCH)
	@if [ -z '$(BENCH)' ] && $(PYTHON) -c 'import cuda.core, cupy, torch' 2>/dev/null; then \
	    $(MAKE) --silent bench-interop; \
	else echo 'The Python peers are left out: they need cuda.core, CuPy and PyTorch, and no BENCH'; fi

header:
	sh tools/join.sh >cuda_core.h.new && mv cuda_core.h.new cuda_core.h

api:
	CC='$(CC)' sh tools/list_api.sh >public_names.new && mv public_names.new tests/api/public_names.txt

lint:
	sh tools/lint.sh

format:
	sh tools/lint.sh --format

clean:
	rm -rf '$(BUILD)'

$(BUILD)/objects/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(PIC) -Itests/harness -MMD -c $< -o $@

$(BUILD)/tests$(EXE): $(SUITE_OBJECTS) $(IMPLEMENTATION)
	$(COMPILE) $^ -o $@ $(LIBS)

$(BUILD)/has_gpu$(EXE): $(call objects,tests/has_gpu.c) $(IMPLEMENTATION)
	$(COMPILE) $^ -o $@ $(LIBS)

$(BUILD)/bench: $(call objects,tests/bench/*.c) $(IMPLEMENTATION)
	$(COMPILE) $^ -o $@ $(GRAPHICS_LIBS) $(LIBS)

$(SIM): $(call objects,tests/sim/*.c)
$(SIM_NVML): $(call objects,tests/sim_nvml/*.c)
$(SIM) $(SIM_NVML): PIC := -fPIC
$(SIM) $(SIM_NVML):
	@mkdir -p $(@D)
	$(COMPILE) -shared $^ -o $@ $(LIBS)

include examples/examples.mk
include packaging/packaging.mk
include tests/fuzz/fuzz.mk
include tests/graphics/graphics.mk
include tests/interop/interop.mk
include tests/portability/portability.mk
-include $(wildcard $(BUILD)/objects/tests/*.d $(BUILD)/objects/tests/*/*.d)
