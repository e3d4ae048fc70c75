/* An MPI program that checks point-to-point, collective and one-sided results on every rank. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define LONGEST (1 << 20) /* in elements */
#define TAGS 2000
#define ROUNDS 50

#define check(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static int rank;
static int ranks;
static int next;
static int previous;
static int *out;
static int *in;

static _Noreturn void fail(const char *condition, int line)
{
    fprintf(stderr, "rank %d, line %d: %s is false\n", rank, line, condition);
    MPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

static void fill(int *values, int count, int seed)
{
    for (int i = 0; i < count; i++)
        values[i] = seed * 7919 + i;
}

static void check_filled(const int *values, int count, int seed)
{
    for (int i = 0; i < count; i++)
        check(values[i] == seed * 7919 + i);
}

static void point_to_point(void)
{
    static MPI_Request requests[TAGS];
    MPI_Message message;
    MPI_Status status;
    int length;

    for (int count = 1; count <= LONGEST; count *= 4) {
        fill(out, count, rank + count % 97);
        MPI_Isend(out, count, MPI_INT, next, 1, MPI_COMM_WORLD, requests);
        MPI_Mprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &message, &status);
        MPI_Get_count(&status, MPI_INT, &length);
        check(length == count && status.MPI_SOURCE == previous);
        MPI_Mrecv(in, count, MPI_INT, &message, &status);
        check_filled(in, count, previous + count % 97);
        MPI_Wait(requests, &status);

        fill(out, count, rank + 1);
        MPI_Issend(out, count, MPI_INT, next, 2, MPI_COMM_WORLD, requests);
        MPI_Recv(in, count, MPI_INT, previous, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        check_filled(in, count, previous + 1);
        MPI_Wait(requests, &status);
    }
    fill(out, TAGS, rank);
    for (int tag = 0; tag < TAGS; tag++)
        MPI_Isend(&out[tag], 1, MPI_INT, next, tag, MPI_COMM_WORLD, &requests[tag]);
    for (int tag = TAGS - 1; tag >= 0; tag--)
        MPI_Recv(&in[tag], 1, MPI_INT, previous, tag, MPI_COMM_WORLD, &status);
    for (int tag = 0; tag < TAGS; tag++)
        MPI_Wait(&requests[tag], &status);
    check_filled(in, TAGS, previous);
}

static void collectives(void)
{
    for (int count = 1; count <= LONGEST / ranks; count *= 16) {
        fill(out, count, rank);
        MPI_Allreduce(out, in, count, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        check_filled(in, count, ranks - 1);
        MPI_Bcast(out, count, MPI_INT, 0, MPI_COMM_WORLD);
        check_filled(out, count, 0);
        for (int peer = 0; peer < ranks; peer++)
            fill(&out[peer * count], count, rank * ranks + peer);
        MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
        for (int peer = 0; peer < ranks; peer++)
            check_filled(&in[peer * count], count, peer * ranks + rank);
    }
}

static void one_sided(void)
{
    int *exposed = calloc(LONGEST, sizeof(int));
    int64_t *total = calloc(1, sizeof(*total));
    const int64_t one = 1;
    int64_t before;
    MPI_Win window;

    MPI_Win_create(exposed, LONGEST * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window);
    MPI_Win_fence(0, window);
    for (int count = 1; count <= LONGEST; count *= 16) {
        fill(out, count, rank + count % 97);
        MPI_Put(out, count, MPI_INT, next, 0, count, MPI_INT, window);
        MPI_Win_fence(0, window);
        check_filled(exposed, count, previous + count % 97);
        MPI_Get(in, count, MPI_INT, next, 0, count, MPI_INT, window);
        MPI_Win_fence(0, window);
        check_filled(in, count, rank + count % 97);
    }
    MPI_Win_free(&window);

    MPI_Win_create(total, sizeof(*total), sizeof(*total), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Fetch_and_op(&one, &before, MPI_INT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_unlock(0, window);
        check(before >= round);
    }
    MPI_Win_free(&window);
    check(*total == (rank == 0 ? ROUNDS * ranks : 0));
    free(total);
    free(exposed);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    out = calloc(LONGEST, sizeof(int));
    in = calloc(LONGEST, sizeof(int));
    check(out && in);
    point_to_point();
    collectives();
    one_sided();
    printf("rank %d passed\n", rank);
    MPI_Finalize();
    return 0;
}
