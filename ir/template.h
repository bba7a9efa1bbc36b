// A template is a graph for any sizes of a few open dimensions. It is drawn through two samples, graphs for sizes that
// are large primes, which must differ only in numbers of the form factor * size0^i * size1^j...
#pragma once

#include "ir/graph.h"

enum { MAX_SYMBOLS = 3 };

typedef struct {
    int64_t factor;
    uint8_t powers[MAX_SYMBOLS];
} Monomial;

// The one that is `first` at the first sample's sizes, and `second` at the second's. False if there is none.
bool monomial_through(int64_t first, int64_t second, const Dims samples[2], Monomial *monomial);
// No size may be above its sample's, so this cannot overflow.
int64_t monomial_at(const Monomial *monomial, const Dims *sizes);

typedef struct GraphTemplate GraphTemplate;

// NULL if the graphs differ in any other way. It borrows the first.
GraphTemplate *graph_template_new(const Graph *first, const Graph *second, const Dims samples[2]);
void graph_template_free(GraphTemplate *template);

// A new graph, which borrows names and constants from the template's; or NULL if it would not be well typed.
// The tensors take the place of the last `constant_count` inputs.
Graph *graph_template_instance(const GraphTemplate *template, const Dims *sizes, Tensor *const *constants,
                               int constant_count);
