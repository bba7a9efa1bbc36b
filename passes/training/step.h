// Turns a model's graph into a training step: forward, loss, backward and update.
#pragma once

#include "passes/passes.h"
#include "passes/training/loss.h"
#include "passes/training/optimizer.h"

// The inputs that a step may have besides the model's, the target, and state. All are scalars.
#define RATE_INPUT "$rate"
#define MEAN_GAIN_INPUT "$mean_gain" // see Update
#define ROOT_GAIN_INPUT "$root_gain"
#define SCALE_INPUT "$scale"         // multiplies the loss before it is differentiated
#define UNSCALE_INPUT "$unscale"     // multiplies each gradient before it is used
#define ADDS_INPUT "$adds"           // false where the sums of gradients start afresh
#define WEIGHTING_INPUT "$weighting" // multiplies the loss: the step's labels, over the sum of their weights
#define TARGET_INPUT "$target"

// A weight's ports are named WEIGHT$ROLE. These are the roles that the optimiser does not choose.
#define MASTER_ROLE "master"   // the float32 form of a narrower weight
#define SUM_ROLE "sum"         // of gradients
#define RUNNING_ROLE "running" // a statistic, as the batches of this step have left it
#define PROBE_ROLE "probe"     // an output: one number, which is finite only if the gradient is

#define LOSS_OUTPUT_NAME "$loss"
#define STEPPED_OUTPUT "$stepped" // false if the step met a number that is not finite
#define LOSSES_OUTPUT "$losses"
#define GUESSES_OUTPUT "$guesses"

// On the host, a step over several batches or ranks runs in two halves, which meet in the sums of gradients.
typedef enum { PART_WHOLE, PART_GRADIENTS, PART_UPDATE, PART_VALIDATION } StepPart;

// On tiles, a whole step is one graph, however many batches, replicas and ranks share it. All are 0 on the host.
typedef struct {
    int batches, replicas, ranks;
    bool several_steps; // in a run
    bool pipeline;
} DeviceStep;

// The weights are the inputs that PassOptions.grad names. The graph's first output is the prediction, and the others
// are new values for the inputs that `statistics` names.
typedef struct TrainingOptions {
    StepPart part;
    Loss loss;
    Optimizer optimizer;
    double clip_norm;    // 0 for none
    bool half_precision; // in the model, and so in its gradients; the loss and the update stay float32
    bool scales_loss;
    bool recompute;
    char **statistics;
    DeviceStep device;
} TrainingOptions;

// Whether a step that meets a gradient which is not finite moves no weight at all.
bool step_is_all_or_nothing(const TrainingOptions *options);
bool build_training_step(Graph *graph, const PassOptions *options, GError **error);
