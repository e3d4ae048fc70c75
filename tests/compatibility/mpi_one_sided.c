/* MPI's one-sided calls under each kind of synchronisation, with every word checked. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>

#define WORDS 16384
#define ROUNDS 50

static int rank;
static int ranks;
static long exposed[WORDS];
static long local[WORDS];
static MPI_Win window;

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "rank %d: %s is wrong\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static long word(int owner, int index)
{
    return (long)owner * WORDS + index;
}

static void put_and_get_between_fences(void)
{
    int right = (rank + 1) % ranks;

    for (int i = 0; i < WORDS; i++)
        local[i] = word(right, i);
    MPI_Win_fence(0, window);
    MPI_Put(local, WORDS, MPI_LONG, right, 0, WORDS, MPI_LONG, window);
    MPI_Win_fence(0, window);
    MPI_Get(local, WORDS, MPI_LONG, 0, 0, WORDS, MPI_LONG, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (int i = 0; i < WORDS; i++)
        require(exposed[i] == word(rank, i) && local[i] == word(0, i), "a word that was moved");
    MPI_Barrier(MPI_COMM_WORLD);
}

/* Adds 1 to rank 0's first word. */
static void count_under_a_lock(void)
{
    long count;

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Get(&count, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
    MPI_Win_flush(0, window);
    count++;
    MPI_Put(&count, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
    MPI_Win_unlock(0, window);
}

/* Adds 1 to each of rank 0's next three words. */
static void count_atomically(void)
{
    const long one = 1;
    long fetched;
    long seen = 0;

    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    MPI_Accumulate(&one, 1, MPI_LONG, 0, 1, 1, MPI_LONG, MPI_SUM, window);
    MPI_Fetch_and_op(&one, &fetched, MPI_LONG, 0, 2, MPI_SUM, window);
    for (long expected = -1; expected != seen;) {
        long next = seen + 1;

        expected = seen;
        MPI_Compare_and_swap(&next, &expected, &seen, MPI_LONG, 0, 3, window);
        MPI_Win_flush(0, window);
    }
    MPI_Win_unlock(0, window);
}

static void check_counts(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    MPI_Get(local, 4, MPI_LONG, 0, 0, 4, MPI_LONG, window);
    MPI_Win_unlock(0, window);
    for (int i = 0; i < 4; i++)
        require(local[i] == word(0, i) + (long)ROUNDS * ranks, "a count");
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Win_create(exposed, sizeof(exposed), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    put_and_get_between_fences();
    for (int round = 0; round < ROUNDS; round++) {
        count_under_a_lock();
        count_atomically();
    }
    check_counts();
    MPI_Win_free(&window);
    MPI_Finalize();
    printf("rank %d of %d got every word\n", rank, ranks);
    return 0;
}
