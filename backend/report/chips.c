#include "backend/report/chips.h"

enum { WIDEST_PICTURE = 64 }; // in beats

static json_t *chip_entry(json_t *report, int chip) {
    if (!json_object_get(report, "chips"))
        json_object_set_new(report, "chips", json_array());
    json_t *chips = json_object_get(report, "chips");
    for (int i = (int)json_array_size(chips); i <= chip; i++)
        json_array_append_new(
            chips, json_pack("{si si sf sI}", "chip", i, "replica", 0, "flops", 0.0, "busy_cycles", (json_int_t)0));
    return json_array_get(chips, chip);
}

static int64_t foreground_cycles(const Step *step, const StepCost *cost) {
    return step_cost_total(cost) - (step->cadence.stream ? cost->host : 0);
}

typedef struct {
    int chip;       // of the first replica; -1 if the stage computes nothing
    int64_t cycles; // for one batch, without what it sends to others
} Stage;

// A stage is numbered by its first beat, from 1. Entry 0 is the update.
static Stage *list_stages(const Program *program, const StepCost *costs, const uint64_t *chips, const int64_t *runs,
                          int count) {
    const Repetition *repetition = &program->repetition;
    uint64_t first_replica = UINT64_MAX >> (64 - program->device.chips / repetition->replicas);
    Stage *stages = g_new0(Stage, count + 1);
    for (int i = 0; i <= count; i++)
        stages[i].chip = -1;
    for (guint i = program->setup_steps; i < program->steps->len; i++) {
        const Step *step = program_step(program, i);
        uint64_t own = chips[i] & first_replica;
        if (step->cadence.stage > count || __builtin_popcountll(own) != 1)
            continue;
        Stage *stage = &stages[step->cadence.stage];
        stage->cycles += foreground_cycles(step, &costs[i]) * (runs[i] / step->cadence.beats / repetition->laps);
        stage->chip = step->kind == STEP_COMPUTE ? __builtin_ctzll(own) : stage->chip;
    }
    return stages;
}

// In training the stages go out and come back, and the middle one does both.
static char sweep_letter(int stage, int count, bool trains) {
    return !trains || 2 * stage < count + 1 ? 'F' : 2 * stage == count + 1 ? '#' : 'B';
}

// A letter for each beat. The middle of a long step is left out.
static json_t *draw_chip(const Repetition *repetition, const Stage *stages, int count, int chip) {
    bool trains = stages[0].chip >= 0;
    int shown = MAX(WIDEST_PICTURE / 2, count + 1);
    g_autoptr(GString) row = g_string_new(NULL);
    for (int beat = 1; beat <= repetition->period; beat++) {
        if (beat > shown && beat < repetition->period - shown) {
            g_string_append(row, " ~ ");
            beat = repetition->period - shown + 1;
        }
        char letter = '.';
        for (int stage = MAX(beat - repetition->batches + 1, 1); stage <= MIN(beat, count); stage++) {
            char own = sweep_letter(stage, count, trains);
            if (stages[stage].chip == chip)
                letter = letter == '.' || letter == own ? own : '#';
        }
        g_string_append_c(row, letter);
    }
    return json_string(trains ? g_string_append_c(row, 'U')->str : row->str);
}

static json_t *describe_pipeline(const Program *program, const Stage *stages, int count) {
    const Repetition *repetition = &program->repetition;
    int chips = program->device.chips / repetition->replicas, slowest = 0;
    int64_t beats[MAX_CHIPS] = {0};
    json_t *list = json_array(), *picture = json_array(), *cycles = json_array();
    for (int i = 1; i <= count; i++) {
        if (stages[i].chip < 0)
            continue;
        char letter = sweep_letter(i, count, stages[0].chip >= 0);
        beats[stages[i].chip] += stages[i].cycles;
        json_array_append_new(list, json_pack("{si si ss sI}", "stage", i - 1, "chip", stages[i].chip, "sweep",
                                              letter == '#'   ? "both"
                                              : letter == 'F' ? "forward"
                                                              : "backward",
                                              "cycles", (json_int_t)stages[i].cycles));
    }
    for (int chip = 0; chip < chips; chip++) {
        slowest = beats[chip] > beats[slowest] ? chip : slowest;
        json_array_append_new(picture, draw_chip(repetition, stages, count, chip));
        json_array_append_new(cycles, json_integer(beats[chip]));
    }
    return json_pack("{si si sf si so so so}", "micro_batches", repetition->batches, "beats", repetition->period,
                     "bubbles", 1 - (double)repetition->batches / repetition->period, "slowest_chip", slowest,
                     "beat_cycles", cycles, "stages", list, "picture", picture);
}

void report_chip_work(json_t *report, const Program *program, const StepCost *costs, const int64_t *runs) {
    const Repetition *repetition = &program->repetition;
    g_autofree uint64_t *chips = chips_of_steps(program);

    for (int chip = 0; chip < program->device.chips; chip++) {
        json_t *entry = chip_entry(report, chip);
        double flops = json_number_value(json_object_get(entry, "flops"));
        double busy = json_number_value(json_object_get(entry, "busy_cycles"));
        for (guint i = program->setup_steps; i < program->steps->len; i++) {
            double times = (double)(chips[i] >> chip & 1) * (double)runs[i];
            flops += times * program_step(program, i)->flops / __builtin_popcountll(chips[i]);
            busy += times * (double)foreground_cycles(program_step(program, i), &costs[i]);
        }
        json_object_set_new(entry, "replica",
                            json_integer(chip * MAX(repetition->replicas, 1) / program->device.chips));
        json_object_set_new(entry, "flops", json_real(MIN(flops, G_MAXDOUBLE)));
        json_object_set_new(entry, "busy_cycles", json_integer((json_int_t)MIN(busy, 0x1p62)));
    }
    int count = repetition->period - repetition->batches + 1;
    if (count <= 1 || count > 2 * MAX_CHIPS)
        return;
    g_autofree Stage *stages = list_stages(program, costs, chips, runs, count);
    json_object_set_new(report, "pipeline", describe_pipeline(program, stages, count));
}

void report_chip_memory(json_t *report, const Device *device, const TileMemory *tiles) {
    for (int chip = 0; chip < device->chips; chip++) {
        json_int_t total = 0, fullest = 0, weights = 0;
        for (int tile = chip * device->tiles; tile < (chip + 1) * device->tiles; tile++) {
            total += tiles[tile].total;
            weights += tiles[tile].bytes[BUFFER_WEIGHT];
            fullest = MAX(fullest, tiles[tile].total);
        }
        json_object_update_new(chip_entry(report, chip),
                               json_pack("{sI sI sI}", "bytes", total, "weight_bytes", weights, "fullest", fullest));
    }
}
