// The trainer: it feeds a compiled step with shuffled batches, and holds the weights as they change.
#pragma once

#include "api/session/session.h"
#include "frontend/files/tensor_file.h"
#include "train/ranks.h"
#include "train/setup.h"

#include <stdint.h>

// ---- Learning-rate schedules.

typedef enum { SCHEDULE_CONSTANT, SCHEDULE_LINEAR, SCHEDULE_COSINE, SCHEDULE_STEP } RateScheduleKind;

typedef struct {
    const char *name; // of the kind
    RateScheduleKind kind;
    int64_t warmup;      // the steps over which the rate first rises from zero
    int64_t decay_every; // SCHEDULE_STEP multiplies the rate by `decay` after every so many steps
    double decay;
} RateSchedule;

// What multiplies the learning rate once `done` of `total` steps have been taken.
double rate_schedule_factor(const RateSchedule *schedule, int64_t done, int64_t total);

// ---- Checkpoints: all that a run needs to go on as if it had never stopped.

// Where a run is. The order of the examples and every random number follow from it.
typedef struct {
    int64_t step;       // how many have been taken
    int64_t epoch, row; // how many are complete, and the examples that this one has used
    uint64_t seed, draws;
    double loss_scale;
    int64_t steps_at_scale;
} Position;

// `run` describes, a line for each, what a run must share with the one that it resumes. `state` holds NamedTensor.
bool checkpoint_write(const char *path, const char *run, const Position *position, const GArray *state, GError **error);
// Reads into the tensors of `state`, which must be those that were written.
bool checkpoint_read(const char *path, const char *run, Position *position, const GArray *state, GError **error);
// A new state with the names and types that the file lists, to read it into.
GArray *checkpoint_new_state(const char *path, GError **error);
// Fails, and changes nothing, unless the two have the same names and types.
bool state_copy(const GArray *to, const GArray *from, GError **error);
// The `run` above. With 0 for `examples`, which the caller then supplies, it suits a run of any number.
char *describe_run(const Session *session, const StepOptions *options, int64_t examples);

// ---- The tensors that the parts of a training step share, by name, and programs bound to them.

typedef struct Workspace Workspace;
typedef struct BoundProgram BoundProgram;

Workspace *workspace_new(void);
void workspace_free(Workspace *workspace);

// Makes a zeroed tensor for each port whose name is new. The workspace owns the result.
BoundProgram *workspace_bind(Workspace *workspace, Program *program, ThreadPool *pool, const MachineOptions *options,
                             GError **error);
bool bound_program_run(BoundProgram *bound, GError **error);
Machine *bound_program_machine(const BoundProgram *bound);
Tensor *bound_program_output(const BoundProgram *bound, int output);
// The first starts timing the program's steps. The second appends each one's shortest time since, as a StepTime.
void bound_program_profile(BoundProgram *bound);
void bound_program_times(const BoundProgram *bound, GArray *times);

// Borrowed; NULL if no program has such a port.
Tensor *workspace_find(const Workspace *workspace, const char *name);
Tensor *workspace_find_state(const Workspace *workspace, const char *owner, const char *role);
// Sets one of `parts` equal parts of an input, if there is one, to a number.
void workspace_set(const Workspace *workspace, const char *name, int64_t part, int64_t parts, double number);
// Tiles keep their state from run to run. The first brings the tensors up to date; the second says that the caller has
// changed them.
void workspace_fetch(const Workspace *workspace);
void workspace_change(const Workspace *workspace);
// A new array of NamedTensor: the inputs that programs update, by name.
GArray *workspace_state(const Workspace *workspace);

// ---- Trainer

typedef struct {
    StepOptions step;
    RateSchedule schedule;
    int64_t steps, epochs; // one of them is negative
    bool shuffle, augment;
    const char *validation; // a path, or NULL; it only names what either of these gives
    RowSource *validation_source;
    double validation_share; // of the data
    Ranks ranks;
    const volatile sig_atomic_t *stop; // once it is set, waiting for other ranks fails
} TrainerOptions;

// Options are set by the names of their flags, and then settled once, which checks them and fills in the defaults.
TrainerOptions trainer_options_new(void);
bool trainer_options_set(TrainerOptions *options, const char *name, const char *value, GError **error);
bool trainer_options_settle(TrainerOptions *options, GError **error);
void trainer_options_clear(TrainerOptions *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TrainerOptions, trainer_options_clear)

typedef struct {
    double labels, right; // of one class, in validation
} ClassTally;

typedef struct {
    TrainerOptions options;
    TrainingSetup *setup;
    Dataset *validation_data;
    Workspace *workspace;
    BoundProgram *first, *update, *validation; // a whole step is `first`, with no `update`
    GArray *state;                             // NamedTensor: what a checkpoint holds
    GArray *trained;                           // NamedTensor: the weights that move, and the statistics
    GArray *probes;                            // NamedTensor: by the weight's name
    GPtrArray *statistics, *old_statistics;    // Tensor *, on the host: as they are, and as they were before this step
    GArray *summands;  // Summand: `losses` and, on the host, the sums of gradients and the statistics
    char *description; // of the run, for checkpoints

    Position position;
    int64_t step_rows, total_steps;
    int64_t *order, order_epoch; // the dataset's visits, as that epoch makes them
    double loss, rate;           // of the last step
    ClassTally *tallies;         // of the last validation, by class; NULL unless the target holds labels
    bool diverged;               // a step failed for its numbers, as it then has on every rank
    bool partly_updated;         // and the weights with finite gradients took it all the same

    // A run on tiles may take several steps, which trainer_step then hands out one by one.
    int64_t horizon;   // the most that the next run may take, if not 0: the state is wanted after so many
    int lap, laps_run; // the next step of the last run, and how many it took
    double *losses;    // of those
    GError *failure;   // that ended it early, or NULL
} Trainer;

Position first_position(const Session *session);

// The session must be configured, and outlive the trainer. It receives the notes.
Trainer *trainer_new(Session *session, const TrainerOptions *options, GError **error);
void trainer_free(Trainer *trainer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Trainer, trainer_free)

bool trainer_save(const Trainer *trainer, const char *path, GError **error);
// The model's file, with the weights as they are now.
bool trainer_write_model(const Trainer *trainer, const char *path, GError **error);
// Settles where the run starts: at a checkpoint or, if `path` is NULL, at the beginning.
bool trainer_start(Trainer *trainer, const char *path, GError **error);

// A step that fails leaves the position as it was, and the state too unless it sets `partly_updated`.
bool trainer_step(Trainer *trainer, GError **error);
// Whether the state has taken steps that the position has not, and a way to skip them.
static inline bool trainer_is_ahead(const Trainer *trainer) {
    return trainer->lap < trainer->laps_run;
}
void trainer_catch_up(Trainer *trainer);

typedef struct {
    double loss, accuracy; // the second is NAN unless the target holds labels
} Metrics;
bool trainer_validate(Trainer *trainer, Metrics *metrics, GError **error);

// For a trainer that was made from `arrays` in its options: the same, on other arrays with rows of those types. The
// first takes the steps of one run, of `step_rows` each, and leaves the mean of their losses.
bool trainer_step_on(Trainer *trainer, GArray *arrays, GError **error);
bool trainer_validate_on(Trainer *trainer, GArray *arrays, Metrics *metrics, GError **error);
