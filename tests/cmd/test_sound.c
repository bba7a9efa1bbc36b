// Sound files as inputs and outputs.
#include "frontend/files/tensor_file.h"
#include "ir/support/files.h"
#include "tests/support/shell.h"

#include <math.h>
#include <sndfile.h>

#define RUN "tessera run m.onnx --device host "

static void write_identity(const char *type) {
    g_autofree char *graph = g_strdup_printf("(x: %s) -> (y: %s) { y = Identity(x); }", type, type);
    write_model("m.onnx", graph);
}

// Three frames at 8,000 Hz: 0.5, -1 and 0 on the left, and 0.25, 0 and -0.5 on the right.
static const char stereo[] = "RIFF\x30\0\0\0WAVEfmt \x10\0\0\0\x01\0\x02\0\x40\x1f\0\0\0\x7d\0\0\x04\0\x10\0"
                             "data\x0c\0\0\0\0\x40\0\x20\0\x80\0\0\0\0\0\xc0";

static void write_stereo(void) {
    enter_scratch_folder();
    ck_assert(g_file_set_contents("s.wav", stereo, sizeof stereo - 1, NULL));
}

TEST(a_sound_takes_the_layout_of_its_input) {
    write_stereo();
    write_identity("f32[B,T]");
    assert_matches(assert_shell(0, "", RUN "-i s.wav -o y.npy").err, "8000 Hz");
    assert_saved("y.npy", DT_F32, DIMS(1, 3), VALUES(0.375, -0.5, -0.25));
    write_identity("f32[1,2,T]");
    assert_shell(0, "", RUN "-i x=s.wav -o y.npy");
    assert_saved("y.npy", DT_F32, DIMS(1, 2, 3), VALUES(0.5, -1, 0, 0.25, 0, -0.5));
    write_identity("i16[T,2]");
    assert_shell(0, "", RUN "-i s.wav -o y.npy");
    assert_saved("y.npy", DT_I16, DIMS(3, 2), VALUES(16384, 8192, -32768, 0, 0, -16384));
}

TEST(a_written_sound_has_the_bytes_of_the_format) {
    write_stereo();
    write_identity("f32[2,T]");
    assert_shell(0, "", RUN "-i s.wav -o y.wav && cmp s.wav y.wav");
    assert_shell(0, "", RUN "-i x=0.5,-1,0,0.25,0,-0.5 --sample-rate 8000 -o z.WAV && cmp s.wav z.WAV");
    assert_matches(assert_shell(0, "", RUN "-i x=3,-3,nan,1 --sample-rate 8000 -o y.wav").err, "3 samples.*clamped");
    write_identity("i16[2,T]");
    assert_shell(0, "\\[32767, -32768, 0, 32767\\]", RUN "-i y.wav");
}

TEST(a_sound_that_does_not_suit_is_refused) {
    write_stereo();
    write_identity("f32[T]");
    assert_shell(1, "s.wav.*8000 Hz.*16000 Hz", RUN "-i s.wav --sample-rate 16000");
    assert_shell(1, "damaged sound", RUN "-i <(head -c 30 s.wav)");
    assert_shell(2, "needs --sample-rate", RUN "-i x=0,1 -o y.wav");
    write_identity("f32[1,100]");
    assert_shell(1, "3 samples in 2 channels cannot fill f32\\[1,100\\]", RUN "-i s.wav");
    write_identity("f32[1,80,T]");
    assert_shell(1, "a sound cannot fill", RUN "-i s.wav");
}

enum { TONE_FRAMES = 48000 };

static float tone(int64_t frame, int channel) {
    return channel ? 0.25F * sinf((float)frame * 0.03F) : 0.5F * sinf((float)frame * 0.1F);
}

static const struct {
    int format;
    double error; // the greatest root mean square
} encodings[] = {
    {SF_FORMAT_WAV | SF_FORMAT_PCM_U8, 1e-2},  {SF_FORMAT_WAVEX | SF_FORMAT_PCM_24, 2e-7},
    {SF_FORMAT_RF64 | SF_FORMAT_FLOAT, 0},     {SF_FORMAT_AIFF | SF_FORMAT_PCM_16, 4e-5},
    {SF_FORMAT_AU | SF_FORMAT_PCM_16, 4e-5},   {SF_FORMAT_CAF | SF_FORMAT_PCM_16, 4e-5},
    {SF_FORMAT_FLAC | SF_FORMAT_PCM_24, 2e-7}, {SF_FORMAT_OGG | SF_FORMAT_VORBIS, 3e-2},
};

REPEATED_TEST(each_encoding_is_read_whole_or_not_at_all, G_N_ELEMENTS(encodings)) {
    enter_scratch_folder();
    SF_INFO info = {.samplerate = 16000, .channels = 2, .format = encodings[_i].format};
    SNDFILE *sound = sf_open("s", SFM_WRITE, &info);
    for (int frame = 0; frame < TONE_FRAMES; frame++)
        ck_assert(sf_writef_float(sound, (float[]){tone(frame, 0), tone(frame, 1)}, 1) == 1);
    sf_close(sound);
    write_identity("f32[T,2]");
    assert_shell(0, "f32\\[48000,2\\]", RUN "-i s && " RUN "-i s -o y.npy");
    g_autoptr(GBytes) file = read_file("y.npy", NULL);
    g_autoptr(Tensor) y = npy_read(file, NULL);
    double squares = 0;
    for (int i = 0; i < 2 * TONE_FRAMES; i++)
        squares += pow(tensor_double(y, i) - tone(i / 2, i % 2), 2);
    ck_assert_double_le(sqrt(squares / (2 * TONE_FRAMES)), encodings[_i].error);
    assert_shell(1, "damaged sound", RUN "-i <(head -c -300 s)");
}

TEST(a_sound_from_a_pipe_need_not_state_its_size) {
    write_stereo();
    write_identity("f32[2,T]");
    assert_shell(0, "f32\\[2,3\\]", RUN "-i <(head -c 40 s.wav; printf '\\377\\377\\377\\377'; tail -c 12 s.wav)");
    assert_shell(0, "f32\\[2,3\\]", RUN "-i <(head -c 40 s.wav; printf '\\0\\360\\377\\177'; tail -c 12 s.wav)");
}
