// Checkpoints, and ranks: runs that are stopped, killed or shared out end where an unbroken run does.
#include "tests/support/training.h"

#define DROPOUT "trains = bool[] {1}; t = Tanh(h); g = Dropout(t, _, trains);"
#define LONG_RUN TRAIN "--loss cross-entropy --batch 4 --seed 5 --schedule cosine --steps 3000 "
// Waits until the log has so many lines, or the last background job has ended.
#define AWAIT(lines) "while kill -0 $! 2>/dev/null && (( $(cat log 2>/dev/null | wc -l) < " lines " )); do :; done; "

REPEATED_TEST(killed_and_resumed_runs_end_with_the_same_bits, 2) {
    const char *flags = _i ? "--precision fp16 --accumulate 2" : "";
    enter_scratch_folder();
    write_classifier(50, DROPOUT);
    assert_shell(0, "", LONG_RUN "%s -o whole.onnx --log whole", flags);
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    for (int kill = 0; kill < 4; kill++) {
        int line = 400 * kill + g_rand_int_range(random, 0, 400);
        shell(LONG_RUN "%s --checkpoint saved --checkpoint-every 37 --resume & " AWAIT("%d") "kill -9 $!; wait", flags,
              line);
    }
    assert_matches(assert_shell(0, "", LONG_RUN "%s --checkpoint saved --resume --threads 2", flags).err, "resuming");
    assert_shell(0, "", "cmp whole.onnx out.onnx");
    assert_same_curve("log", "whole", 1e-300);
}

TEST(an_interrupt_writes_a_checkpoint) {
    enter_scratch_folder();
    write_classifier(50, DROPOUT);
    const char *run = TRAIN "--loss cross-entropy --batch 4";
    assert_shell(1, "interrupted after step \\d+.*--resume goes on from out.onnx.ckpt",
                 "%s --steps 100000000 & " AWAIT("5") "kill -INT $!; wait $!", run);
    g_autoptr(GArray) steps = logged("log", "step");
    assert_shell(0, "", "%s --steps %u --resume && %s --steps %u -o whole.onnx && cmp whole.onnx out.onnx", run,
                 steps->len + 9, run, steps->len + 9);
}

// A background job starts with SIGQUIT ignored, which env undoes.
TEST(every_signal_that_asks_for_an_end_writes_a_checkpoint) {
    static const char *const names[] = {"HUP", "TERM", "QUIT", "USR1", "USR2", "ALRM", "XCPU"};
    enter_scratch_folder();
    write_classifier(50, PLAIN);
    const char *run = TRAIN "--loss cross-entropy --batch 4 --steps 100000000";
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        assert_shell(1, "interrupted after step \\d+\n--resume goes on from out.onnx.ckpt",
                     "env --default-signal %s & " AWAIT("5") "kill -%s $!; wait $!", run, names[i]);
        assert_shell(0, "", "rm log out.onnx.ckpt");
    }
    assert_shell(
        0, "", "nohup %s & " AWAIT("5") "kill -HUP $!; n=$(wc -l <log); " AWAIT("n + 50") "kill $! && ! wait $!", run);
}

REPEATED_TEST(a_closed_pipe_writes_a_checkpoint, 2) {
    enter_scratch_folder();
    write_classifier(50, PLAIN);
    assert_shell(1, "--resume goes on from out.onnx.ckpt",
                 "set -o pipefail; " TRAIN "--loss cross-entropy --batch 4 --steps 100000000 %s | head -3",
                 _i ? "--validate data" : "--log /dev/stdout");
    assert_shell(0, "", "test -s out.onnx.ckpt");
}

TEST(only_a_sound_checkpoint_of_this_run_resumes) {
    enter_scratch_folder();
    write_classifier(8, PLAIN);
    const char *run = TRAIN "--loss cross-entropy --resume --checkpoint";
    assert_shell(0, "", "%s saved", run);
    assert_shell(1, "it has --optimizer adam where this one has --optimizer sgd", "%s saved --optimizer sgd", run);
    assert_shell(1, "another run: it has \"first.b\"", "%s saved --freeze first.b", run);
    assert_shell(1, "truncated or damaged", "head -c -1 saved >cut; %s cut", run);
    const char *patch = "cp saved bad; printf %s | dd of=bad bs=1 conv=notrunc status=none seek=%d; %s bad";
    assert_shell(1, "truncated or damaged", patch, "junk", 700, run);
    assert_shell(1, "format version 65", patch, "A", 8, run);
    assert_shell(1, "not a checkpoint", patch, "A", 0, run);
    write_classifier(8, "g = Relu(h);");
    assert_shell(1, "another run: it has a model with the hash", "%s saved", run);
}

#ifdef HAVE_MPI
// Open MPI does not free all that it allocates.
#define LAUNCHER "LSAN_OPTIONS=detect_leaks=0 mpirun --allow-run-as-root --oversubscribe --mca btl self,vader "
#define MPIRUN LAUNCHER "-n 2 "

TEST(two_ranks_are_one_with_twice_the_batch) {
    enter_scratch_folder();
    write_classifier(50, PLAIN);
    const char *run = TRAIN "--loss cross-entropy --optimizer sgd --lr 1 --momentum 0.5 --steps 9 --validate data";
    assert_shell(0, "", "%s --batch 12 --log one", run);
    assert_shell(0, "^training[^\n]* steps of 12 examples\nstep", MPIRUN "%s --batch 6", run);
    assert_same_curve("log", "one", 1e-5);
    g_autoptr(GArray) alone = logged("one", "validation_loss"), shared = logged("log", "validation_loss");
    ck_assert_double_eq_tol(figure(alone, 2), figure(shared, 2), 1e-5);
}

TEST(ranks_are_recognised_from_pmix_alone) {
    enter_scratch_folder();
    write_classifier(50, PLAIN);
    const char *run = "env -u OMPI_COMM_WORLD_SIZE " TRAIN "--loss cross-entropy --batch 6 --steps 2";
    assert_shell(0, "^training[^\n]* steps of 12 examples\nwrote[^\n]*\n$", MPIRUN "%s", run);
    assert_shell(0, "^training[^\n]* steps of 6 examples\nwrote", LAUNCHER "-n 1 %s", run);
}

// One process then goes on with both ranks' batches.
REPEATED_TEST(a_lost_rank_leaves_a_checkpoint_that_resumes, 2) {
    enter_scratch_folder();
    write_classifier(50, DROPOUT);
    const char *run = TRAIN "--loss cross-entropy --batch 4";
    Outcome lost = shell(MPIRUN "bash -c 'echo $$ >pid$OMPI_COMM_WORLD_RANK; exec %s --checkpoint saved --steps "
                                "100000000' & " AWAIT("5") "kill -9 $(cat pid%d); wait $!",
                         run, _i);
    ck_assert_int_ne(lost.status, 0);
    g_autoptr(GArray) steps = logged("log", "step");
    Outcome resumed =
        assert_shell(0, "", "%s --accumulate 2 --steps %u --checkpoint saved --resume", run, steps->len + 9);
    assert_matches(resumed.err, "resuming from saved, after step [1-9]");
    assert_shell(0, "", "%s --accumulate 2 --steps %u --log whole", run, steps->len + 9);
    // Rank 0 may be lost before it has logged a step that the other has taken.
    assert_shell(0, "", "tail -n 8 log >log-end && tail -n 8 whole >whole-end");
    assert_same_curve("log-end", "whole-end", 1e-3);
}
#endif
