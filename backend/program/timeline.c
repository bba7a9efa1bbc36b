// When the steps of a program that repeats begin and end. Each chip has a clock. A step begins once all its chips are
// free, and all chips meet at the end of a beat. A chip's way to the host has a clock too, for background transfers.
// A clock holds the kinds of cycle that led to it, so the elapsed time is still the sum of its parts.
#include "backend/program/accounts.h"
#include "backend/program/machine.h"

static uint64_t chip_bit(const Program *program, uint32_t memory) {
    return program_is_tile(program, memory) ? (uint64_t)1 << memory / program->device.tiles : 0;
}

static uint64_t chips_of_step(const Program *program, const Step *step) {
    uint64_t chips = 0;
    for (uint32_t i = step->first; step->kind == STEP_COMPUTE && i < step->first + step->count; i++)
        chips |= chip_bit(program, program_vertex(program, i)->tile);
    for (uint32_t i = step->first; step->kind == STEP_EXCHANGE && i < step->first + step->count; i++) {
        const Copy *copy = program_copy(program, i);
        chips |= chip_bit(program, address_memory(copy->from));
        for (uint32_t receiver = 0; receiver < copy->receiver_count; receiver++)
            chips |= chip_bit(program, address_memory(copy_target(program, copy, receiver)));
    }
    return chips;
}

// A jump of the model's own is taken by the chip that has its condition, or else by those that have just been working.
uint64_t *chips_of_steps(const Program *program) {
    uint64_t *chips = g_new0(uint64_t, program->steps->len + 1), all = UINT64_MAX >> (64 - program->device.chips);
    for (guint i = program->setup_steps; i < program->steps->len; i++) {
        const Step *step = program_step(program, i);
        chips[i] = step->jump ? all : chips_of_step(program, step);
        if (step->kind == STEP_JUMP && step->count)
            chips[i] |= chip_bit(program, address_memory(step->condition));
        if (!chips[i])
            chips[i] = i > program->setup_steps ? chips[i - 1] : 1;
    }
    return chips;
}

// Steps in a row that have the same chips and beats, and are in no stream; or one that is.
typedef struct {
    Cadence cadence;
    uint64_t chips;
    StepCost cost; // of a beat
} Span;

static GArray *list_spans(const Program *program, const StepCost *costs, const int64_t *runs) {
    g_autofree uint64_t *chips = chips_of_steps(program);
    GArray *spans = g_array_new(false, false, sizeof(Span));
    Span *last = NULL;
    for (guint i = program->setup_steps; i < program->steps->len; i++) {
        const Cadence *cadence = &program_step(program, i)->cadence;
        if (!last || last->chips != chips[i] || last->cadence.stream || cadence->stream ||
            last->cadence.first_beat != cadence->first_beat || last->cadence.beats != cadence->beats) {
            g_array_append_vals(spans, &(Span){*cadence, chips[i]}, 1);
            last = &g_array_index(spans, Span, spans->len - 1);
        }
        step_cost_add(&last->cost, &costs[i], runs[i] / cadence->beats / program->repetition.laps);
    }
    return spans;
}

typedef struct {
    StepCost chips[MAX_CHIPS];
    int64_t host_free[MAX_CHIPS]; // when each chip's last background transfer ends
    int64_t *stream_free;         // and each stream's
} Clocks;

#define FOR_EACH_CHIP(chip, chips)                                                                            \
    for (uint64_t chip##s_left = (chips), chip; chip##s_left && (chip = __builtin_ctzll(chip##s_left), true); \
         chip##s_left &= chip##s_left - 1)

static StepCost latest(const Clocks *clocks, uint64_t chips) {
    StepCost clock = {0};
    FOR_EACH_CHIP(chip, chips)
    if (step_cost_total(&clocks->chips[chip]) > step_cost_total(&clock))
        clock = clocks->chips[chip];
    return clock;
}

static void wait_for_host(StepCost *clock, int64_t until) {
    clock->host += MAX(until - step_cost_total(clock), 0);
}

static void run_span(Clocks *clocks, const Span *span) {
    StepCost clock = latest(clocks, span->chips), cost = span->cost;
    int64_t *stream = &clocks->stream_free[span->cadence.stream], host_free = 0;
    bool in_background = span->cadence.stream && cost.host > 0;
    FOR_EACH_CHIP(chip, cost.host > 0 ? span->chips : 0)
    host_free = MAX(host_free, clocks->host_free[chip]);
    wait_for_host(&clock, in_background ? 0 : MAX(*stream, host_free));
    cost.host = in_background ? 0 : cost.host;
    step_cost_add(&clock, &cost, 1);
    if (in_background)
        *stream = MAX(step_cost_total(&clock), host_free) + span->cost.host;
    FOR_EACH_CHIP(chip, span->chips) {
        clocks->chips[chip] = clock;
        clocks->host_free[chip] = in_background ? *stream : clocks->host_free[chip];
    }
}

static StepCost run_clocks(const Program *program, const GArray *spans) {
    const Repetition *repetition = &program->repetition;
    uint64_t all = UINT64_MAX >> (64 - program->device.chips);
    g_autofree int64_t *stream_free = g_new0(int64_t, program->steps->len + 1);
    Clocks clocks = {.stream_free = stream_free};
    for (int64_t beat = 0; beat <= (int64_t)repetition->period * repetition->laps; beat++) {
        for (guint at = 0; at < spans->len; at++) {
            const Span *span = &g_array_index(spans, Span, at);
            if (cadence_count(&span->cadence, repetition->period, repetition->laps, beat) >= 0)
                run_span(&clocks, span);
        }
        run_span(&clocks, &(Span){.chips = all});
    }
    FOR_EACH_CHIP(chip, all)
    wait_for_host(clocks.chips, clocks.host_free[chip]);
    return clocks.chips[0];
}

StepCost elapsed_cost(const Program *program, const StepCost *costs) {
    g_autofree int64_t *runs = count_step_runs(program, NULL);
    StepCost sum = {0};
    for (guint i = program->setup_steps; i < program->steps->len; i++)
        step_cost_add(&sum, &costs[i], runs[i]);
    if (!program->repetition.period)
        return sum;
    g_autoptr(GArray) spans = list_spans(program, costs, runs);
    StepCost clock = run_clocks(program, spans);
    sum.compute = clock.compute;
    sum.exchange = clock.exchange;
    sum.sync = clock.sync;
    sum.host = clock.host;
    sum.link = clock.link;
    return sum;
}
