// A compiled loop checks its own trip number, but a program from a file need not. A loop's count starts again only
// when a later step jumps back, so the last loop ends, and by induction they all do.
#include "backend/program/machine.h"

static bool find_target(Loops *loops, const Program *program, uint32_t index, uint32_t *next, GError **error) {
    *next = program_step(program, index)->first;
    if (*next > index)
        return true;
    while (loops->depth > 0 && loops->open[loops->depth - 1].end < index)
        loops->depth--;
    if (loops->depth == 0 || loops->open[loops->depth - 1].end > index) {
        if (loops->depth == MAX_CONTROL_DEPTH)
            return fail(error, "step %u: loops nest more than %d deep", index, MAX_CONTROL_DEPTH);
        loops->open[loops->depth].end = index;
        loops->open[loops->depth++].rounds = 0;
    }
    int64_t done = ++loops->open[loops->depth - 1].rounds, rounds = program_step(program, index)->rounds;
    if (done == rounds) {
        loops->depth--;
        *next = index + 1;
    }
    return rounds > 0 || done <= MAX_LOOP_ROUNDS ||
           fail(error, "step %u: a loop has passed the limit of %d iterations", index, MAX_LOOP_ROUNDS);
}

bool take_jump(Loops *loops, const Program *program, uint32_t index, uint32_t *next, GError **error) {
    bool found = find_target(loops, program, index, next, error);
    if (loops->jump_counts)
        loops->jump_counts[index] += *next != index + 1;
    return found;
}

GHashTable *jump_counts_new(void) {
    return g_hash_table_new_full(NULL, NULL, (GDestroyNotify)program_unref, g_free);
}

int64_t *jump_counts_of(GHashTable *table, Program *program) {
    if (!g_hash_table_contains(table, program))
        g_hash_table_insert(table, program_ref(program), g_new0(int64_t, program->steps->len + 1));
    return g_hash_table_lookup(table, program);
}

// What reaches a step is what the one before let through, and what has jumped to it.
static void follow_jumps(const Program *program, const int64_t *jump_counts, int64_t *runs) {
    guint count = program->steps->len;
    runs[0] = jump_counts[count];
    for (guint i = 0; i < count; i++)
        if (program_step(program, i)->kind == STEP_JUMP)
            runs[program_step(program, i)->first] += jump_counts[i];
    for (guint i = 0; i < count; i++)
        runs[i + 1] += runs[i] - jump_counts[i];
}

static void multiply_rounds(const Program *program, int64_t *runs) {
    struct {
        guint first;
        int64_t runs;
    } open[MAX_CONTROL_DEPTH + 1] = {{0, 1}};
    for (guint i = program->steps->len, depth = 0; i-- > 0;) {
        const Step *step = program_step(program, i);
        while (open[depth].first > i)
            depth--;
        if (step->kind == STEP_JUMP && step->rounds > 0 && depth < MAX_CONTROL_DEPTH) {
            open[depth + 1].first = step->first;
            open[depth + 1].runs = (int64_t)MIN((double)open[depth].runs * (double)step->rounds, 0x1p53);
            depth++;
        }
        runs[i] = open[depth].runs;
    }
}

int64_t *count_step_runs(const Program *program, const int64_t *jump_counts) {
    int64_t *runs = g_new0(int64_t, program->steps->len + 1);
    const Repetition *repetition = &program->repetition;
    if (jump_counts && !repetition->period)
        follow_jumps(program, jump_counts, runs);
    else
        multiply_rounds(program, runs);
    double laps = repetition->laps * (jump_counts ? (double)jump_counts[program->steps->len] : 1);
    for (guint i = program->setup_steps; repetition->period && i < program->steps->len; i++)
        runs[i] = (int64_t)MIN((double)runs[i] * program_step(program, i)->cadence.beats * laps, 0x1p53);
    return runs;
}
