# Everything but lint and interop needs only a C compiler, its binutils and make.
#
# The library is built in two ways. Tests and examples get a debug build of src/, with its
# assertions on. The benchmarks and `make check-release` get an optimised build of the joined header.

BUILD     ?= build
CFLAGS    ?= -g
CUDA_HOME ?= /usr/local/cuda
WARNINGS  := -Wall -Wextra -Wconversion -Wshadow
JOINED    := $(BUILD)/release/cuda_core.h
SOURCES   := $(wildcard src/*.in src/*/*.[ch])

# A debug build is not optimised, since compiling would then take longer than the tests do. An -O in
# CFLAGS comes later on the command line, and so overrides either choice.
RELEASE_LEVEL := -O2
SIM_LEVEL     := -O1
DEBUG_FLAGS   := -O0 -DCUCOREI_DEBUG -Itests/include
RELEASE_FLAGS := $(RELEASE_LEVEL) -I$(dir $(JOINED))
FLAVOUR        = $(DEBUG_FLAGS)
COMPILE        = $(CC) -std=c11 $(WARNINGS) $(FLAVOUR) $(CFLAGS) -I.
NM            ?= $(shell $(CC) -print-prog-name=nm)
OBJCOPY       ?= $(shell $(CC) -print-prog-name=objcopy)

ifeq ($(findstring mingw,$(shell $(CC) -dumpmachine)),)
LIBS        := -pthread -ldl -lm
DRIVER_FILE := sim/libcuda.so.1
NVML_FILE   := sim/libnvidia-ml.so.1
CUPTI_FILE  := sim/simulated_cupti.so
else
# A DLL is found beside the program.
EXE         := .exe
LIBS        := -static -pthread
DRIVER_FILE := nvcuda.dll
NVML_FILE   := nvml.dll
CUPTI_FILE  := simulated_cupti.dll
endif

objects = $(patsubst %.c,$(BUILD)/objects/%.o,$(wildcard $(1)))

SIM            := $(BUILD)/$(DRIVER_FILE)
SIM_NVML       := $(BUILD)/$(NVML_FILE)
SIM_CUPTI      := $(BUILD)/$(CUPTI_FILE)
IMPLEMENTATION := $(call objects,tests/implementation.c)
SHIPPED_CODE   := $(BUILD)/release/implementation.o
TWIN_TABLE     := $(call objects,tests/cases/tensor_twin.c)
SUITE_OBJECTS  := $(filter-out $(TWIN_TABLE), \
    $(call objects,tests/harness/*.c tests/sim_cases/*.c tests/cases/*.c))
BENCH_OBJECTS  := $(call objects,tests/bench/*.c)
RUN_TESTS       = CC='$(CC)' CUDA_HOME='$(CUDA_HOME)' ONLY='$(ONLY)' sh tests/run.sh '$(BUILD)'

.PHONY: all run check check-release test suite release-suite coverage
.PHONY: header api lint format clean
.DELETE_ON_ERROR:
all: examples

run: $(BUILD)/examples/tour
	@$<

# The implementation comes first because it takes longest.
suite: $(IMPLEMENTATION) $(BUILD)/tests$(EXE) $(SIM) $(SIM_NVML) $(SIM_CUPTI) $(BUILD)/has_gpu$(EXE)
release-suite: $(SHIPPED_CODE) $(BUILD)/tests-release$(EXE) $(SIM) $(SIM_NVML) $(SIM_CUPTI)

# The suite on the simulated driver. ONLY='PART...' selects cases by their name or their file's.
check: suite
	@$(RUN_TESTS) simulated

check-release: release-suite suite
	@$(RUN_TESTS) release

test: suite examples
	@$(RUN_TESTS)

coverage: $(BUILD)/coverage/tests $(SIM) $(SIM_NVML) $(SIM_CUPTI)
	@ONLY='$(ONLY)' sh tools/coverage.sh '$(BUILD)'

header:
	sh tools/join.sh >cuda_core.h.new && mv cuda_core.h.new cuda_core.h

api: $(JOINED)
	CC='$(CC)' sh tools/list_api.sh '$(JOINED)' >public_names.new
	mv public_names.new tests/api/public_names.txt

# Make has a LINT of its own, which names a program and is no list of steps.
ifeq ($(origin LINT),default)
LINT =
endif
lint:
	sh tools/lint.sh $(LINT)

format:
	sh tools/lint.sh --format

clean:
	rm -rf '$(BUILD)'

compile_object = $(COMPILE) $(OBJECT_FLAGS) -Itests/harness -MMD -MP -c $< -o $@

$(BUILD)/objects/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(compile_object)

$(JOINED): $(SOURCES) LICENSE tools/join.sh
	@mkdir -p $(@D)
	sh tools/join.sh >$@

$(SHIPPED_CODE) $(BENCH_OBJECTS): FLAVOUR = $(RELEASE_FLAGS)
$(BENCH_OBJECTS): $(JOINED)
$(SHIPPED_CODE): tests/implementation.c $(JOINED) Makefile
	$(compile_object)

# Some cases need a second library in the process, the twin. To save compiling it, it is a copy of
# the implementation's object with its functions renamed. The table through which the cases call it
# is compiled without an implementation, and renamed likewise.
rename_as_twin = $(NM) -g $< | awk '$$NF ~ /^cucorei?_/ { print $$NF, "twin_" $$NF }' >$@.names && \
    $(OBJCOPY) --redefine-syms=$@.names $< $@
twin_of = $(patsubst %.o,%.twin.o,$(1) $(TWIN_TABLE))

$(TWIN_TABLE): OBJECT_FLAGS := -DCUCOREI_IMPLEMENTED -DCUDA_CORE_API=extern
%.twin.o: %.o
	$(rename_as_twin)

$(BUILD)/tests$(EXE): $(IMPLEMENTATION) $(call twin_of,$(IMPLEMENTATION))
$(BUILD)/tests-release$(EXE): $(SHIPPED_CODE) $(call twin_of,$(SHIPPED_CODE))
$(BUILD)/tests$(EXE) $(BUILD)/tests-release$(EXE): $(SUITE_OBJECTS)
	@echo 'linking $@'
	@$(COMPILE) $^ -o $@ $(LIBS)

# The twin is not counted, so it is the ordinary one.
$(BUILD)/coverage/tests: $(BUILD)/coverage/implementation.o $(call objects,tools/coverage_exit.c) \
    $(call twin_of,$(IMPLEMENTATION)) $(SUITE_OBJECTS)
	@echo 'linking $@'
	@$(COMPILE) --coverage $^ -o $@ $(LIBS)

$(BUILD)/coverage/implementation.o: $(SOURCES) Makefile
	@mkdir -p $(@D)
	$(COMPILE) --coverage -fprofile-update=atomic -DCUDA_CORE_IMPLEMENTATION -x c -c src/cuda_core.in -o $@

$(BUILD)/has_gpu$(EXE): $(call objects,tests/has_gpu.c) $(IMPLEMENTATION)
	$(COMPILE) $^ -o $@ $(LIBS)

# The simulated driver is optimised, since it runs the kernels and seldom changes.
$(SIM): $(call objects,tests/sim/*.c)
$(SIM_NVML): $(call objects,tests/sim_nvml/*.c)
$(SIM_CUPTI): $(call objects,tests/sim_cupti/*.c)
$(SIM) $(SIM_NVML) $(SIM_CUPTI): FLAVOUR = $(SIM_LEVEL) -fPIC -Itests/include
$(SIM) $(SIM_NVML) $(SIM_CUPTI):
	@mkdir -p $(@D)
	$(COMPILE) -shared $^ -o $@ $(LIBS)

include examples/examples.mk
include packaging/library.mk
include packaging/packaging.mk
include tests/bench/bench.mk
include tests/fuzz/fuzz.mk
include tests/graphics/graphics.mk
include tests/interop/interop.mk
include tests/portability/portability.mk
-include $(wildcard $(BUILD)/objects/*/*.d $(BUILD)/objects/*/*/*.d)
