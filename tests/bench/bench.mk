# `make bench`, and what its program looks for in the folders beside it. With -s, the standard output
# is the report and nothing else.

TRACES   := $(BUILD)/traces
PEERS    := $(BUILD)/peers
PLUG_INS := $(PEERS)/pytorch.so $(PEERS)/rmm.so $(PEERS)/tvm_ffi.so

# This is not empty if BENCH names the part, or names none.
wants_part = $(filter $(1),$(or $(BENCH),$(1)))

# This is not empty if PYTHON has all those modules. Importing them would take seconds.
python_has = $(shell $(PYTHON) -c 'import importlib.util as u, sys; \
    print("yes" * all(map(u.find_spec, sys.argv[1:])))' $(1) 2>/dev/null)

# if_python_has MODULES,TARGET makes that target, or says what it lacks.
if_python_has = $(if $(call python_has,$(1)),$(MAKE) --silent $(2),echo '$(2) is left out: PYTHON needs $(1)')

.PHONY: bench build-cost figures peers-changed

bench: $(BUILD)/bench
	@LD_LIBRARY_PATH=$${LD_LIBRARY_PATH:+$$LD_LIBRARY_PATH:}'$(CUDA_HOME)/lib64' $< $(BENCH)
ifeq ($(BENCH),)
	+@$(call if_python_has,cuda.core cupy torch,bench-interop)
	+@$(call if_python_has,torch triton,bench-torch-compile)
	@$(MAKE) --silent build-cost

# The modules take as long to compile as the library does, so they start along with it.
bench: early-modules
endif

.PHONY: early-modules
early-modules: $(JOINED)
	+@$(if $(call python_has,torch),$(MAKE) --silent timed-modules)

build-cost:
	@CC='$(CC)' bash tests/bench/build_cost.sh

figures:
	sh tools/figures.sh docs/bench.txt docs

$(BUILD)/bench: $(BENCH_OBJECTS) $(SHIPPED_CODE) | $(TRACES)/torch_train $(TRACES)/torch_decode
	$(COMPILE) $^ -o $@ $(GRAPHICS_LIBS) $(LIBS)

$(TRACES)/torch_%: tests/bench/recorded/torch_%.gz
	@mkdir -p $(@D)
	gzip -dc $< >$@

# ---- Plug-ins for the peers that PYTHON has. They need C++20, and the headers in CUDA_HOME. ----

bench: $(if $(call wants_part,traces),$(PEERS)/pytorch.so $(PEERS)/rmm.so)
bench: $(if $(call wants_part,exchange),$(PEERS)/tvm_ffi.so)

# The file is empty if the peer is missing. It is touched only when the flags change.
$(PLUG_INS:.so=.flags): $(PEERS)/%.flags: peers-changed
	@mkdir -p $(@D)
	@$(PYTHON) tests/bench/peers/flags.py $* '$(CUDA_HOME)' >$@.new || true
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

# No peer has a stable C++ interface, so one that does not compile must not stop the benchmarks.
$(PLUG_INS): $(PEERS)/%.so: tests/bench/peers/%.cpp $(PEERS)/%.flags tests/bench/allocator.h \
    tests/bench/exchange.h
	@rm -f $@
	@if [ -s $(PEERS)/$*.flags ]; then \
	    echo 'compiling $@' >&2; \
	    $(CXX) -std=c++20 $(RELEASE_LEVEL) -DNDEBUG -fPIC -shared $< @$(PEERS)/$*.flags -o $@ || \
	        echo '$@ does not compile, and is left out'; \
	fi

include tests/bench/programs/programs.mk
