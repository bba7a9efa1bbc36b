# The instrumented build, which tests/fuzz/run calls from the repository's root. It stands apart from meson because it
# has only the baseline codelets, unoptimised and without coverage: the others take minutes under the sanitizers.
OUT := build-fuzz
ONNX_PROTO := /usr/include/onnx/onnx.proto
PACKAGES := glib-2.0 gmodule-no-export-2.0 jansson libprotobuf-c libxxhash libpng libjpeg libexif libzip

CC := clang -std=gnu11 -D_GNU_SOURCE -ffp-contract=off -fno-math-errno -gline-tables-only -I. -I$(OUT) \
	-I$(OUT)/frontend -I$(OUT)/api $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES)))
LIBS := $(shell pkg-config --libs $(PACKAGES)) -lm -pthread
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
FLAGS := -O1 -fsanitize=fuzzer-no-link

GENERATED := $(OUT)/frontend/onnx.pb-c.c $(OUT)/frontend/additions.pb-c.c $(OUT)/api/executable.pb-c.c
LIBRARY := $(patsubst %.c,$(OUT)/%.o,$(shell find ir frontend passes backend api train -name '*.c' -not -name mpi.c)) $(GENERATED:.c=.o)

SHARED := $(addprefix $(OUT)/tests/fuzz/,fuzz.o budget.o mutator.o)
WRAPPED := mmap tensor_new op_evaluate prepare_kernel take_jump lower_for_tiles g_intern_string \
	__sanitizer_cov_trace_cmp8 __sanitizer_cov_trace_const_cmp8
LEFT_OUT := avx2 avx512 avx512_pairwise avx512_wide_pairwise
LINK := $(foreach set,$(LEFT_OUT),-Wl,--defsym=instruction_set_$(set)=instruction_set_baseline) \
	$(foreach name,$(WRAPPED),-Wl,--wrap=$(name))

$(OUT)/fuzz-%: $(OUT)/tests/fuzz/%.o $(SHARED) $(LIBRARY)
	$(CC) $(SANITIZE) -fsanitize=fuzzer $^ $(LINK) $(LIBS) -o $@

$(OUT)/fuzz-onnx: $(OUT)/tests/fuzz/onnx_mutator.o
$(OUT)/fuzz-tensors: $(OUT)/cmd/io/image.o

$(OUT)/make-seeds: $(addprefix $(OUT)/tests/,fuzz/seeds.o harness.o support/onnx_text.o) $(SHARED) $(LIBRARY)
	$(CC) $(SANITIZE) $^ $(LINK) -Wl,--defsym=LLVMFuzzerMutate=0 $(LIBS) $(shell pkg-config --libs check) -o $@

$(OUT)/pool-tsan: tests/backend/test_threads.c tests/harness.c backend/threads.c \
		ir/support/cores.c ir/entry.c ir/tensor/strings.c ir/support/error.c
	@mkdir -p $(@D)
	$(CC) -O1 -fsanitize=thread $^ $(LIBS) $(shell pkg-config --libs check) -o $@

$(OUT)/tests/%.o: FLAGS := -Wall -Wextra -Wno-missing-field-initializers
$(patsubst %.c,$(OUT)/%.o,$(wildcard backend/codelets/table.c backend/codelets/*/*.c)): FLAGS := -O0 -DISA_NAME=baseline

$(OUT)/%.o: %.c | $(GENERATED) $(OUT)/api/config.h
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) $(FLAGS) -MMD -MP -c $< -o $@

$(OUT)/%.pb-c.o: $(OUT)/%.pb-c.c | $(GENERATED)
	$(CC) $(SANITIZE) -c $< -o $@

$(OUT)/frontend/onnx.pb-c.c: $(ONNX_PROTO)
$(OUT)/frontend/additions.pb-c.c: frontend/model/additions.proto
$(OUT)/api/executable.pb-c.c: api/executable/executable.proto
$(GENERATED):
	@mkdir -p $(@D)
	protoc-c -I$(<D) -I$(dir $(ONNX_PROTO)) --c_out=$(@D) $(<F)

$(OUT)/api/config.h:
	@mkdir -p $(@D)
	printf '#define VERSION "fuzz"\n' >$@

-include $(shell find $(OUT) -name '*.d' 2>/dev/null)
.SECONDARY:
