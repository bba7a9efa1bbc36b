// Runs a model that has one float32 input, on ones, and prints the start of its first output.
//
//     cc examples/embed.c $(pkg-config --cflags --libs tessera) -o embed && ./embed MODEL
#include <stdio.h>
#include <stdlib.h>
#include <tessera.h>

static void require(bool succeeded) {
    if (!succeeded) {
        fprintf(stderr, "%s\n", tessera_error());
        exit(1);
    }
}

int main(int argc, char **argv) {
    TesseraOptions *options = tessera_options_new();
    require(tessera_options_set(options, "device", "host"));
    TesseraSession *session = tessera_open(argc > 1 ? argv[1] : "model.onnx", options);
    require(session != NULL);

    TesseraArray input = tessera_input(session, 0);
    for (int axis = 0; axis < input.rank; axis++)
        input.dims[axis] = input.dims[axis] < 0 ? 1 : input.dims[axis]; // an open dimension
    float *ones = malloc(tessera_array_bytes(&input));
    for (size_t i = 0; i < tessera_array_bytes(&input) / sizeof(float); i++)
        ones[i] = 1;
    input.data = ones;
    require(tessera_bind_input(session, tessera_input_name(session, 0), &input));
    require(tessera_run(session));

    TesseraArray output = tessera_result(session, 0);
    for (size_t i = 0; i < 8 && i < tessera_array_bytes(&output) / sizeof(float); i++)
        printf("%s[%zu] = %g\n", tessera_output_name(session, 0), i, ((const float *)output.data)[i]);

    tessera_close(session);
    tessera_options_free(options);
    free(ones);
    return 0;
}
