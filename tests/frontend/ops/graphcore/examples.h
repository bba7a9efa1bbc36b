// Tables of examples for the ops of ai.graphcore, in the notation of nodes.h. A node is its op and its attributes.
#pragma once

#include "tests/frontend/ops/nodes.h"
#include "tests/support/sessions.h"

typedef struct {
    const char *node, *inputs, *outputs;
    // If not NULL, `tessera check --gradients` runs with these flags. It compares the first output's gradient by each
    // input with central differences, at made-up numbers unless the flags give some.
    const char *differentiate_at;
} Example;

#define GC(op) "ai.graphcore::" op " 1"

static inline void assert_example(const Example *example) {
    assert_node_gives(example->node, example->inputs, example->outputs);
    if (example->differentiate_at)
        assert_shell(0, "", "tessera check --gradients '%s' --tiles 3 %s",
                     node_model_file(example->node, example->inputs), example->differentiate_at);
}

#define TEST_EXAMPLES(name, ...)                         \
    static const Example name##_table[] = {__VA_ARGS__}; \
    REPEATED_TEST(name, G_N_ELEMENTS(name##_table)) {    \
        assert_example(&name##_table[_i]);               \
    }
