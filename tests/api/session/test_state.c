// State: outputs that become the next run's inputs.
#include "api/session/session.h"
#include "tests/support/sessions.h"

static const char *const devices[] = {"host", "mk2"};

static Session *try_stateful(const char *text, const char *pairs, const char *device, GError **error) {
    CompileOptions options = test_options(device);
    G_GNUC_UNUSED g_auto(GStrv) list = options.state = g_strsplit(pairs, ",", -1);
    RunOptions run = {.threads = 1, .machine.check_memory = true};
    g_autoptr(Session) session = session_open(scratch_model("model.onnx", text), &run, error);
    return session && session_configure(session, &options, error) ? g_steal_pointer(&session) : NULL;
}

static Session *stateful(const char *text, const char *pairs, const char *device) {
    GError *error = NULL;
    Session *session = try_stateful(text, pairs, device, &error);
    assert_no_error(error);
    return session;
}

static State *state_of(Session *session, const char *name) {
    return state_named(session_states(session), name, NULL);
}

static void assert_state_is(Session *session, const char *name, const char *expected) {
    g_autoptr(GArray) values = run_value_array_new(1);
    RunValue *value = &g_array_index(values, RunValue, 0);
    ck_assert((value->tensor = state_read(session_states(session), state_of(session, name), NULL)));
    assert_run_values_are(values, expected);
}

static bool write_state(Session *session, const char *name, const char *text) {
    g_autoptr(GArray) values = run_values_from_text(text);
    return state_write(state_of(session, name), g_array_index(values, RunValue, 0).tensor, NULL);
}

static void assert_run_fails(Session *session, const char *inputs, const char *pattern) {
    g_autoptr(GError) error = NULL;
    ck_assert(!try_run(session, inputs, &error));
    assert_error_matches(error, pattern);
}

#define SUM "(h: f32[2], x: f32[n]) -> (next: f32[2], y) { next = Add(h, x); y = Neg(next); }"
#define CACHE_WITH(op)                                                                            \
    "(x: f32[b,n], past: f32[b,t]) -> (y, present: f32[b,?]) { present = Concat(past, x) axis=1;" \
    "axes = i64[1] {1}; y = " op "(present, axes) keepdims=0; }"
#define CACHE CACHE_WITH("ReduceSum")

REPEATED_TEST(state_can_be_read_set_and_reset, 2) {
    g_autoptr(Session) session = stateful(SUM, "h=next", devices[_i]);
    ck_assert(session_inputs(session)->len == 1 && session_outputs(session)->len == 1);
    assert_state_is(session, "h", "f32[2] {0,0}");
    assert_run_gives(session, "f32[2] {1,2}", "f32[2] {-1,-2}");
    assert_run_gives(session, "f32[2] {1,2}", "f32[2] {-2,-4}");
    assert_run_gives(session, "f32[1] {10}", "f32[2] {-12,-14}"); // another program takes it over
    assert_state_is(session, "next", "f32[2] {12,14}");
    ck_assert(write_state(session, "h", "f32[2] {5,6}") && !write_state(session, "h", "f32[1] {5}"));
    assert_run_gives(session, "f32[1] {1}", "f32[2] {-6,-7}");

    g_autoptr(Session) clone = session_clone(session, &(RunOptions){1}, NULL), stored = saved_and_reopened(session);
    assert_run_gives(clone, "f32[1] {1}", "f32[2] {-1,-1}");
    assert_run_gives(stored, "f32[1] {2}", "f32[2] {-2,-2}");
    assert_run_gives(stored, "f32[1] {2}", "f32[2] {-4,-4}");
    assert_run_gives(session, "f32[1] {1}", "f32[2] {-7,-8}");
    ck_assert(states_reset(session_states(session), NULL, NULL));
    assert_run_gives(session, "f32[1] {1}", "f32[2] {-1,-1}");
}

REPEATED_TEST(states_may_swap_and_shift_in_a_stored_program, 2) {
    g_autoptr(Session) source =
        stateful("(x: f32[1], in_a: f32[3], in_b: f32[3]) -> (y, out_a, out_b) { one = i64[1] {1}; end = i64[1] {3};"
                 "rest = Slice(in_b, one, end); out_a = Concat(rest, x) axis=0; out_b = Identity(in_a);"
                 "y = Identity(in_b); }",
                 "in_*=out_*", devices[_i]);
    g_autoptr(Session) stored = saved_and_reopened(source), clone = session_clone(stored, &(RunOptions){1}, NULL);
    Session *sessions[] = {source, stored, clone};
    for (size_t i = 0; i < G_N_ELEMENTS(sessions); i++) {
        assert_run_gives(sessions[i], "f32[1] {1}", "f32[3] {0,0,0}");
        assert_run_gives(sessions[i], "f32[1] {2}", "f32[3] {0,0,0}");
        assert_run_gives(sessions[i], "f32[1] {3}", "f32[3] {0,0,1}");
        assert_run_gives(sessions[i], "f32[1] {4}", "f32[3] {0,0,2}");
        assert_state_is(sessions[i], "in_a", "f32[3] {0,2,4}");
        assert_state_is(sessions[i], "in_b", "f32[3] {0,1,3}");
    }
}

#define TABLE                                                                                                \
    "(i: i64[1,1], row: f32[1,64], table: f32[500,64]) -> (y, updated) { updated = ScatterND(table, i, row)" \
    " reduction=\"add\"; y = ReduceMax(updated) keepdims=0; }"

static int64_t bytes_in_ports(const Program *program, const Copy *copy) {
    bool crosses = !program_is_tile(program, address_memory(copy->from)) ||
                   !program_is_tile(program, address_memory(copy_target(program, copy, 0)));
    return crosses ? type_bytes(&program_kernel(program, copy->kernel)->operands[0].type) : 0;
}

REPEATED_TEST(a_run_neither_copies_a_large_state_nor_takes_it_off_the_tiles, 2) {
    g_autoptr(Session) session = stateful(TABLE, "table=updated", devices[_i]);
    g_autoptr(GArray) first = try_run(session, "i64[1,1] {7}; f32[1,64] random", NULL);
    g_autoptr(GArray) second = try_run(session, "i64[1,1] {7}; f32[1,64] random", NULL);
    ck_assert(first && second && tensor_double(g_array_index(second, RunValue, 0).tensor, 0) > 0);
    g_autoptr(GPtrArray) programs = session_programs(session);
    const Program *program = programs->pdata[0];
    int64_t crossing = 0;
    for (guint s = program->setup_steps; s < program->steps->len; s++)
        for (guint i = 0; program_step(program, s)->kind == STEP_EXCHANGE && i < program_step(program, s)->count; i++)
            crossing += bytes_in_ports(program, program_copy(program, program_step(program, s)->first + i));
    ck_assert_int_lt(crossing, 1000);
}

REPEATED_TEST(a_cache_grows_and_rewinds, 2) {
    g_autoptr(Session) session = stateful(CACHE, "past=present", devices[_i]);
    for (int length = 1; length <= 40; length++) {
        g_autofree char *sums = g_strdup_printf("f32[2] {%d,%d}", length, 10 * length);
        assert_run_gives(session, "f32[2,1] {1,10}", sums);
    }
    ck_assert(!states_rewind(session_states(session), NULL, 41, NULL));
    ck_assert(states_rewind(session_states(session), "p*", 38, NULL));
    assert_run_gives(session, "f32[2,1] {2,3}", "f32[2] {4,23}");
    assert_run_fails(session, "f32[3,1] {2,3,4}", "Concat");
    assert_run_gives(session, "f32[2,2] {4,5,6,7}", "f32[2] {13,36}");
    assert_state_is(session, "past", "f32[2,5] {1,1,2,4,5, 10,10,3,6,7}");
    ck_assert(states_reset(session_states(session), "past", NULL));
    assert_run_gives(session, "f32[3,1] {2,3,4}", "f32[3] {2,3,4}");
}

// Padding has no rule for a maximum, so each length is compiled.
TEST(an_append_leaves_what_is_old_where_it_is) {
    g_autoptr(Session) session = stateful(CACHE_WITH("ReduceMax"), "past=present", "host");
    int moves = 0;
    for (int length = 1; length <= 200; length++) {
        const State *state = state_of(session, "past");
        const void *before = state->storage ? state->storage->data : NULL;
        G_GNUC_UNUSED g_autoptr(GArray) outputs = try_run(session, "f32[2,1] {1,10}", NULL);
        moves += state->storage->data != before;
        g_autoptr(GPtrArray) programs = session_programs(session);
        const Program *program = programs->pdata[0];
        for (guint i = 0; i < program->kernels->len; i++) { // nothing writes more than one position
            const Kernel *kernel = program_kernel(program, i);
            ck_assert_int_le(type_count(&kernel->operands[kernel->op.input_count].type), 2);
        }
    }
    ck_assert_int_eq(moves, 6); // the first result, and capacities of 16 to 256
    const void *before = state_of(session, "past")->storage->data;
    ck_assert(states_rewind(session_states(session), NULL, 195, NULL));
    assert_run_gives(session, "f32[2,1] {1,10}", "f32[2] {1,10}");
    ck_assert_ptr_eq(state_of(session, "past")->storage->data, before);
}

REPEATED_TEST(state_may_decide_shapes_and_cross_stages, 2) {
    g_autoptr(Session) counter = stateful("(n: i64[1]) -> (y, m) { one = i64[1] {1}; m = Add(n, one);"
                                          "y = ConstantOfShape(n); }",
                                          "n=m", devices[_i]);
    assert_run_gives(counter, "", "f32[0] {}");
    assert_run_gives(counter, "", "f32[1] {0}");
    assert_run_gives(counter, "", "f32[2] {0,0}");

    g_autoptr(Session) staged = stateful("(x: f32[2,1], past: f32[2,t]) -> (y, present) {"
                                         "present = Concat(past, x) axis=1; y = NonZero(present); }",
                                         "past=present", devices[_i]);
    assert_run_gives(staged, "f32[2,1] {0,1}", "i64[2,1] {1,0}");
    assert_run_gives(staged, "f32[2,1] {1,0}", "i64[2,2] {0,1,1,0}");
    ck_assert(states_rewind(session_states(staged), NULL, 1, NULL));
    assert_run_gives(staged, "f32[2,1] {0,1}", "i64[2,2] {1,1,0,1}");
    g_autoptr(GPtrArray) notes = session_take_notes(staged);
    assert_matches((char *)notes->pdata[0], "\"past\" is copied as it grows");
}

TEST(a_failed_run_leaves_state_as_it_was_or_lost) {
    g_autoptr(Session) session = stateful("(i: i64[1], j: i64[1], h: f32[1]) -> (y, next) { w = f32[2] {1,2};"
                                          "x = Gather(w, i); next = Add(h, x); y = Gather(next, j); }",
                                          "h=next", "host");
    assert_run_gives(session, "i64[1] {1}; i64[1] {0}", "f32[1] {2}");
    assert_run_fails(session, "f32[1] {1}; i64[1] {0}", "expected i64");
    assert_run_fails(session, "i64[1] {5}; i64[1] {0}", "5");
    assert_run_gives(session, "i64[1] {0}; i64[1] {0}", "f32[1] {3}");
    assert_run_fails(session, "i64[1] {0}; i64[1] {5}", "5");
    assert_run_fails(session, "i64[1] {0}; i64[1] {0}", "\"h\" was lost");
    ck_assert(!state_read(session_states(session), state_of(session, "h"), NULL));
    ck_assert(states_reset(session_states(session), NULL, NULL));
    assert_run_gives(session, "i64[1] {0}; i64[1] {0}", "f32[1] {1}");
}

TEST(first_contents_come_from_an_initializer_or_take_the_batch) {
    g_autoptr(Session) given = stateful(
        "(x: f32[1], h: f32[1]) -> (y, next) { h = f32[1] {7}; next = Add(h, x); y = Neg(h); }", "h=next", "host");
    assert_run_gives(given, "f32[1] {1}", "f32[1] {-7}");
    assert_run_gives(given, "f32[1] {1}", "f32[1] {-8}");
    g_autoptr(Session) batched =
        stateful("(x: f32[?,1], h: f32[?,1]) -> (y, next) { next = Add(h, x); y = Neg(next); }", "h=next", "host");
    assert_run_gives(batched, "f32[2,1] {1,2}", "f32[2,1] {-1,-2}");
    assert_run_gives(batched, "f32[2,1] {1,2}", "f32[2,1] {-2,-4}");
}

TEST(pairs_that_cannot_work_are_refused) {
    static const char *const cases[][2] = {
        {"g=next", "no input.*g"}, {"h=nxt", "did you mean"},         {"h*=next", "as many \\*"},
        {"z*=n*", "no input"},     {"h=next,x=next", "paired twice"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        ck_assert(!try_stateful(SUM, cases[i][0], "host", &error));
        assert_error_matches(error, cases[i][1]);
    }
    g_autoptr(Session) session =
        stateful("(x: f32[1], h: f32[1]) -> (y, next) { next = Concat(h, x) axis=0; y = Neg(x); }", "h=next", "host");
    assert_run_fails(session, "f32[1] {1}", "cannot take next, which is f32\\[2\\]");
    assert_state_is(session, "h", "f32[1] {0}");
}
