// Seeded random graphs over every primitive, full of views and shared readers.
#pragma once

#include "tests/property/steps.h"

Graph *generate_graph(const GraphRecipe *recipe);
