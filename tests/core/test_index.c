#include "index_properties.h"

#define ROUNDS 1000

static sdbs_bytes random_input(uint8_t *data, uint64_t *seed, int64_t most) {
    size_t size = (size_t)random_below(seed, most);
    for (size_t i = 0; i < size; i++)
        data[i] = (uint8_t)random_below(seed, 256);
    return (sdbs_bytes){data, size};
}

static void any_archive_is_read_or_called_damaged(void) {
    uint64_t seed = 1;
    uint8_t data[100];
    int read = 0;
    for (uint64_t round = 0; round < ROUNDS; round++)
        read += check_tar(random_input(data, &seed, sizeof data), round);
    CHECK(read > ROUNDS / 5 && read < ROUNDS);
}

static void lines_are_found_wherever_blocks_end(void) {
    static const uint8_t letters[] = "\n\n\r\r \t\xc2\xa0\xe2\x80\x80"
                                     "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
    uint64_t seed = 2;
    uint8_t data[400];
    for (uint64_t round = 0; round < ROUNDS; round++) {
        sdbs_bytes file = random_input(data, &seed, sizeof data);
        for (size_t i = 0; i < file.size; i++)
            data[i] = letters[data[i] % (round % 3 ? 12 : sizeof letters - 1)];
        free((void *)check_scan(round % 2 ? SDBS_LINES : SDBS_JSON_LINES, file, round).data);
    }
}

static void tfrecords_are_found_wherever_blocks_end(void) {
    uint64_t seed = 3;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint8_t data[1000] = {0};
        size_t size = 0;
        for (int64_t count = random_below(&seed, 8); count; count--)
            size += 16 + (size_t)(data[size] = (uint8_t)random_below(&seed, 100));
        repair_checksums(data, size);
        bool cut = size && round % 4 == 0;
        size -= cut ? 1 + (size_t)random_below(&seed, 15) : 0;
        sdbs_bytes image = check_scan(SDBS_TFRECORDS, (sdbs_bytes){data, size}, round);
        CHECK(!image.data == cut);
        free((void *)image.data);
    }
}

static void an_edited_index_is_refused_or_stays_in_bounds(void) {
    uint64_t seed = 4;
    uint8_t data[100];
    int read = 0;
    for (uint64_t round = 0; round < ROUNDS; round++)
        read += check_edited_index(random_input(data, &seed, sizeof data), round);
    CHECK(read > ROUNDS / 50 && read < ROUNDS / 2);
}

int main(void) {
    RUN(any_archive_is_read_or_called_damaged);
    RUN(lines_are_found_wherever_blocks_end);
    RUN(tfrecords_are_found_wherever_blocks_end);
    RUN(an_edited_index_is_refused_or_stays_in_bounds);
    return 0;
}
