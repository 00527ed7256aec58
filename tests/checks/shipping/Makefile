# A user's Makefile, with the rule that docs/shipping.md gives.
CFLAGS := -Wall -Wextra -pedantic -Werror

user: main.c made/my_kernel_fatbin.c
	$(CC) $(CFLAGS) -Imade $^ -o $@

made/%_fatbin.c made/%_fatbin.h: %.cu
	cuda_core_embed_kernels --archs '80' -o made/$*_fatbin.c $< -- '-I"en-têtes, etc"' '-DPAIR=1\,2'

-include $(wildcard made/*.d)
