# `make fuzz` runs each of the library's parsers under libFuzzer, for FUZZ_SECONDS. It needs clang.
# The inputs that it has learned, and any that crashed, stay in $(BUILD)/fuzz.

FUZZ_SECONDS ?= 3
FUZZ_CC      ?= clang
FUZZ_TARGETS ?= images entries includes types descriptors symbols kernels
FUZZER       := $(BUILD)/fuzz/fuzzer
FUZZ_RUNS    := $(addprefix fuzz-,$(FUZZ_TARGETS))

.PHONY: fuzz $(FUZZ_RUNS)
fuzz: $(FUZZ_RUNS)
$(FUZZ_RUNS): fuzz-%: $(FUZZER)
	@sh tests/fuzz/run.sh '$<' $(FUZZ_SECONDS) $*

$(FUZZER): tests/fuzz/fuzzer.c $(SOURCES)
	@mkdir -p $(@D)
	$(FUZZ_CC) -std=c11 $(WARNINGS) -Werror $(DEBUG_FLAGS) -g -fsanitize=fuzzer,address,undefined \
	    -fno-sanitize-recover=all $< -o $@ $(LIBS)
