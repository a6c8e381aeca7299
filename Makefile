# Everything is written under build/. SANITIZE=address or SANITIZE=thread builds into its own folder.
PYTHON ?= python3
VENV ?= build/venv
CFLAGS ?= -O2 -g
OUT := build$(if $(SANITIZE),/$(SANITIZE))

CLIENT_PACKAGES := jansson
IMAGE_PACKAGES := libjpeg spng
SERVER_PACKAGES := jansson liburing jemalloc zlib libisal libxxhash minizip libarchive
libs = $(shell pkg-config --libs $(1))

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla -Werror
SANITIZER_address := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
SANITIZER_thread := -fsanitize=thread
INCLUDES := -D_GNU_SOURCE -Iclient -Iclient/include -Iserver -Itools -Itests
COMPILE = $(CC) -std=c11 $(WARNINGS) $(INCLUDES) -fPIC -fvisibility=hidden -pthread -MMD -MP \
	$(SANITIZER_$(SANITIZE)) $(CPPFLAGS) $(CFLAGS)
LINK = $(CC) -pthread -Wl,--as-needed $(SANITIZER_$(SANITIZE)) $(CFLAGS) $(LDFLAGS)
PYTHON_INCLUDES = $(shell $(VENV)/bin/python -c "import numpy, sysconfig; \
	print('-isystem', sysconfig.get_path('include'), '-isystem', numpy.get_include())")

objects = $(patsubst %.c,$(OUT)/obj/%.o,$(wildcard $(addsuffix /*.c,$(1))))
CLIENT := $(call objects,client/contract client/core)
IMAGE := $(call objects,client/image)
SERVER := $(filter-out %/main.o,$(call objects,$(wildcard server/*)))
EXTENSION := $(call objects,client/python/ext)
UNIT_TESTS := $(patsubst tests/unit/%.c,$(OUT)/unit/%,$(wildcard tests/unit/test_*.c))
PACKAGE := $(OUT)/python/warmset

.PHONY: all python unit test clean
.SECONDARY:
all: $(OUT)/bin/warmsetd $(OUT)/bin/warmset python

$(OUT)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(EXTRA) -c $< -o $@
$(OUT)/obj/%_avx2.o: EXTRA = -mavx2 -mfma -mf16c
$(EXTENSION): EXTRA = $(PYTHON_INCLUDES)

$(OUT)/obj/client.a: $(CLIENT) $(IMAGE)
$(OUT)/obj/server.a: $(SERVER)
$(OUT)/obj/support.a: $(call objects,tests/support)
$(OUT)/obj/%.a:
	@mkdir -p $(@D) && rm -f $@ && $(AR) rcs $@ $^

$(OUT)/bin/warmsetd: $(OUT)/obj/server/daemon/main.o $(OUT)/obj/server.a $(OUT)/obj/client.a
	@mkdir -p $(@D)
	$(LINK) $^ $(call libs,$(SERVER_PACKAGES)) -lm -o $@

$(OUT)/bin/warmset: $(call objects,tools/cli) $(OUT)/obj/client.a
	@mkdir -p $(@D)
	$(LINK) $^ $(call libs,$(CLIENT_PACKAGES)) -lm -o $@

$(PACKAGE)/_native.so: $(EXTENSION) $(OUT)/obj/client.a
	@mkdir -p $(@D)
	$(LINK) -shared $^ $(call libs,$(CLIENT_PACKAGES) $(IMAGE_PACKAGES)) -lm -o $@

# The package as a wheel lays it out, with links to the sources so that edits need no build.
python: $(PACKAGE)/_native.so
	@find $(PACKAGE) -xtype l -delete
	@cp -rsf $(CURDIR)/client/python/warmset $(OUT)/python/
	@ln -sfn ../../bin $(PACKAGE)/bin

$(OUT)/unit/%: $(OUT)/obj/tests/unit/%.o $(OUT)/obj/support.a $(OUT)/obj/server.a $(OUT)/obj/client.a
	@mkdir -p $(@D)
	$(LINK) $^ $(call libs,cmocka $(SERVER_PACKAGES) $(IMAGE_PACKAGES)) -lm -o $@

unit: $(UNIT_TESTS)
	@set -e; for test in $^; do $$test; done

test: all unit
	$(VENV)/bin/python -m pytest

clean:
	rm -rf build

-include $(shell find $(OUT)/obj -name '*.d' 2>/dev/null)
