// Continues a list of token ids greedily, with a decoder from ONNX Runtime GenAI's builder or from Optimum.
//
//     cc examples/generate.c $(pkg-config --cflags --libs tessera) -o generate && ./generate model.onnx 504 3575 282
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tessera.h>

enum { NEW_TOKENS = 16, MOST_TOKENS = 1024 };

static void require(bool succeeded) {
    if (!succeeded) {
        fprintf(stderr, "%s\n", tessera_error());
        exit(1);
    }
}

// Binds a row of numbers, if the model has such an input.
static void bind_row(TesseraSession *session, const char *name, const int64_t *numbers, int64_t count) {
    for (int i = 0; i < tessera_input_count(session); i++)
        if (strcmp(tessera_input_name(session, i), name) == 0)
            require(tessera_bind_input(session, name, &(TesseraArray){TESSERA_INT64, 2, {1, count}, numbers}));
}

static int64_t likeliest(TesseraArray logits) {
    if (logits.dtype != TESSERA_FLOAT32) {
        fprintf(stderr, "the logits are not float32\n");
        exit(1);
    }
    const float *scores = logits.data;
    int64_t best = 0;
    for (int64_t id = 1; id < logits.dims[logits.rank - 1]; id++)
        best = scores[id] > scores[best] ? id : best;
    return best;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > MOST_TOKENS - NEW_TOKENS) {
        fprintf(stderr, "usage: generate MODEL ID...\n");
        return 2;
    }
    static int64_t tokens[MOST_TOKENS], positions[MOST_TOKENS], ones[MOST_TOKENS];
    int count = argc - 2;
    for (int i = 0; i < MOST_TOKENS; i++) {
        tokens[i] = i < count ? strtoll(argv[2 + i], NULL, 10) : 0;
        positions[i] = i;
        ones[i] = 1;
    }

    TesseraOptions *options = tessera_options_new_host();
    require(tessera_options_set(options, "state", "past_key_values.*=present.*"));
    require(tessera_options_set(options, "last-position", "logits"));
    TesseraSession *session = tessera_open(argv[1], options);
    require(session != NULL);

    // The session keeps the cache, so each run is given only the tokens that it has not seen.
    for (int cached = 0, end = count + NEW_TOKENS; count < end; cached = count++) {
        bind_row(session, "input_ids", tokens + cached, count - cached);
        bind_row(session, "position_ids", positions + cached, count - cached);
        bind_row(session, "attention_mask", ones, count);
        require(tessera_run(session));
        tokens[count] = likeliest(tessera_result(session, 0));
        printf("%lld\n", (long long)tokens[count]);
    }

    tessera_close(session);
    tessera_options_free(options);
    return 0;
}
