// Training through the public header alone. tests/python/test_trainer.py goes further.
#include "api/tessera.h"
#include "tests/support/shell.h"

#include <math.h>

static TesseraTrainer *trainer_of(const char *path) {
    TesseraOptions *options = tessera_options_new_host();
    TesseraSetting settings[] = {{"loss", "mse"}, {"optimizer", "sgd"}, {"lr", "0.25"}};
    TesseraTrainer *trainer = tessera_trainer_new(tessera_open(path, options), settings, G_N_ELEMENTS(settings));
    tessera_options_free(options);
    ck_assert_msg(trainer, "%s", tessera_error());
    return trainer;
}

// With x = 1 and a target of 0, the loss is w squared, and a step halves w.
static double loss_on(TesseraTrainer *trainer, int64_t rows, bool learns) {
    static const float ones[] = {1, 1, 1, 1, 1}, zeros[5];
    TesseraValue *x = tessera_value_of_array(&(TesseraArray){TESSERA_FLOAT32, 2, {rows, 1}, ones});
    TesseraValue *target = tessera_value_of_array(&(TesseraArray){TESSERA_FLOAT32, 2, {rows, 1}, zeros});
    TesseraNamedValue batch[] = {{"x", x}, {"target", target}};
    double loss, accuracy = NAN;
    ck_assert_msg(learns ? tessera_trainer_step(trainer, batch, 2, &loss)
                         : tessera_trainer_evaluate(trainer, batch, 2, &loss, &accuracy),
                  "%s", tessera_error());
    ck_assert(isnan(accuracy));
    tessera_value_free(x);
    tessera_value_free(target);
    return loss;
}

TEST(the_weights_follow_every_size_of_batch_a_checkpoint_and_the_saved_model) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[N,1]) -> (y) { w = f32[1,1] {32}; y = MatMul(x, w); }");
    TesseraTrainer *trainer = trainer_of("m.onnx");
    for (int step = 0; step < 5; step++)
        ck_assert_double_eq_tol(loss_on(trainer, 1 + step % 4, true), 1024 >> 2 * step, 1e-3);
    ck_assert(tessera_trainer_save_checkpoint(trainer, "run") && !tessera_trainer_save_model(trainer, "m.onnx"));
    tessera_trainer_free(trainer);

    trainer = trainer_of("m.onnx");
    ck_assert(tessera_trainer_load_checkpoint(trainer, "run") && tessera_trainer_steps(trainer) == 5);
    ck_assert(tessera_trainer_save_model(trainer, "trained.onnx"));
    ck_assert_double_eq_tol(loss_on(trainer, 5, false), 1, 1e-6);
    tessera_trainer_free(trainer);

    trainer = trainer_of("trained.onnx");
    ck_assert_double_eq_tol(loss_on(trainer, 2, false), 1, 1e-6);
    tessera_trainer_free(trainer);
}
