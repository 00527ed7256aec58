# The Python adapter, its example and their tests. PYTHON needs its headers, NumPy and pytest.

PYTHON  ?= python3
MODULES := $(BUILD)/python
python_includes = $(shell $(PYTHON) -c 'import sysconfig as s; \
    print(*{"-isystem " + s.get_path(name) for name in ("include", "platinclude")})')
python_abi = $(shell $(PYTHON) -c 'import sys, sysconfig as s; print(s.get_config_var("SOABI"), sys.prefix)')
with_modules = PYTHONPATH='$(abspath $(MODULES))'$${PYTHONPATH:+:$$PYTHONPATH}
module_inputs := $(SOURCES) $(wildcard dlpack/*.h examples/*.h examples/python/*.h) $(MODULES)/abi

.PHONY: interop python-modules python-changed timed-modules bench-interop bench-torch-compile

python-modules: $(MODULES)/saxpy.so $(MODULES)/probe.so

# No framework can use the simulated driver, so it gets only the tests that need none.
interop: python-modules $(SIM)
	$(with_modules) LD_LIBRARY_PATH='$(abspath $(dir $(SIM)))'$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH} \
	    $(PYTHON) -m pytest -q tests/interop/test_device.py tests/interop/test_table.py
	$(with_modules) $(PYTHON) -m pytest -q tests/interop $(INTEROP)

# The modules that are timed are release builds, in a folder of their own.
TIMED := $(abspath $(BUILD))/release/python
timed-modules: $(JOINED)
	@$(MAKE) --silent MODULES='$(TIMED)' FLAVOUR='$(RELEASE_FLAGS)' '$(TIMED)/probe.so' '$(TIMED)/loops.so'

bench-interop: MODULES := $(TIMED)
bench-interop: timed-modules
	@$(with_modules) $(PYTHON) tests/interop/bench.py
	@$(with_modules) $(PYTHON) tests/interop/peers.py '$(TIMED)/loops.so'

bench-torch-compile: timed-modules $(BUILD)/bench
	@$(PYTHON) tests/interop/compiled_layouts.py '$(abspath $(BUILD))/bench' '$(TIMED)/loops.so'

# Touched only when PYTHON names another interpreter, for which the modules are then built again.
$(MODULES)/abi: python-changed
	@mkdir -p $(@D)
	@echo '$(python_abi)' | cmp -s - $@ || echo '$(python_abi)' >$@

$(MODULES)/saxpy.so: examples/python/saxpy.c $(module_inputs)
	$(COMPILE) -fPIC -shared $(python_includes) $< -o $@ $(LIBS)

$(MODULES)/probe.so: tests/interop/probe.c $(module_inputs)
	$(COMPILE) -fPIC -shared $(python_includes) $< -o $@ $(LIBS)

$(MODULES)/loops.so: tests/interop/loops.c $(module_inputs)
	$(COMPILE) -fPIC -shared $< -o $@ $(LIBS)
