# Other compilers, headers and platforms. tools/fetch_neighbours.sh installs the headers and tools.

.PHONY: portability
portability: suite
	@CC='$(CC)' CUDA_HOME='$(CUDA_HOME)' sh tests/run.sh '$(BUILD)' portability
