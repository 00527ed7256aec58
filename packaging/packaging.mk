# `make install`, `make uninstall` and `make dist`. CMakeLists.txt installs the same files.

PREFIX ?= /usr/local
VERSION = $(shell awk '$$2 ~ /^CUCORE_VERSION_(MAJOR|MINOR|PATCH)$$/ { printf "%s%s", dot, $$3; dot = "." }' cuda_core.h)
RELEASE = cuda_core-$(VERSION)
SHIPPED := .ci .clang-format .clang-tidy .gitignore CMakeLists.txt LICENSE Makefile README.md \
    cuda_core.h dlpack docs examples meson.build packaging src tests tools

.PHONY: install uninstall dist

# Through the environment, so that no character in them needs quoting.
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export DESTDIR := $(DESTDIR)
install uninstall:
	@sh packaging/install.sh $@ $(VERSION)

dist:
	@rm -rf '$(BUILD)/dist' && mkdir -p '$(BUILD)/dist/$(RELEASE)'
	@cp -R $(SHIPPED) '$(BUILD)/dist/$(RELEASE)'
	@tar -czf '$(BUILD)/$(RELEASE).tar.gz' --exclude=__pycache__ --exclude='.*_cache' \
	    -C '$(BUILD)/dist' $(RELEASE)
	@rm -rf '$(BUILD)/dist'
	@echo '$(BUILD)/$(RELEASE).tar.gz'
