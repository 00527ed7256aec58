# Other compilers, headers and platforms. tools/fetch_neighbours.sh installs the headers and tools.

.PHONY: portability
portability: suite
	@$(RUN_TESTS) portability
