// Runs a model's compiled program beside the reference evaluation of its unoptimised IR, and finds where they part.
#pragma once

#include "api/session.h"

typedef struct {
    bool agrees;
    double tolerance; // an element may be off by this share of its own size plus its tensor's root mean square
    double worst;     // the largest such share over the outputs
    // If they do not agree: the first node after which they differ, its op, and the value that does. Where only a
    // gradient differs, there is no node.
    char *node, *op, *value;
    char *difference; // such as "3 of 8 elements differ; number 2 is 1.5, and the reference has 1.25"
} ReferenceVerdict;

// The session is configured, and is left as it is. Returns false only if something could not be run.
bool reference_check(Session *session, const Datum *const *inputs, ReferenceVerdict *verdict, GError **error);
void reference_verdict_clear(ReferenceVerdict *verdict);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ReferenceVerdict, reference_verdict_clear)
