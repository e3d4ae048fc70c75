/* Tagged messages of every protocol's size, a collective and a window, with every byte checked. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>

#define LARGEST (1 << 20)
#define WINDOW 4096

static int rank;
static int ranks;
static int sent[LARGEST];
static int received[LARGEST];

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "rank %d: %s is wrong\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static int left(void)
{
    return (rank + ranks - 1) % ranks;
}

static int right(void)
{
    return (rank + 1) % ranks;
}

static int word(int owner, int count, int index)
{
    return (owner << 24) + count + index;
}

static void fill(int count)
{
    for (int i = 0; i < count; i++)
        sent[i] = word(rank, count, i);
}

static bool holds(const int *words, int owner, int count)
{
    for (int i = 0; i < count; i++) {
        if (words[i] != word(owner, count, i))
            return false;
    }
    return true;
}

static void pass_round_the_ring(int count)
{
    fill(count);
    MPI_Sendrecv(sent, count, MPI_INT, right(), 0, received, count, MPI_INT, left(), 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    require(holds(received, left(), count), "a message");
}

static void sum_the_ranks(void)
{
    int sum;

    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    require(sum == ranks * (ranks - 1) / 2, "the sum");
}

static void put_and_get(void)
{
    static int exposed[WINDOW];
    MPI_Win window;

    MPI_Win_create(exposed, sizeof(exposed), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    fill(WINDOW);
    MPI_Win_fence(0, window);
    MPI_Put(sent, WINDOW, MPI_INT, right(), 0, WINDOW, MPI_INT, window);
    MPI_Win_fence(0, window);
    require(holds(exposed, left(), WINDOW), "what was put");
    MPI_Get(received, WINDOW, MPI_INT, right(), 0, WINDOW, MPI_INT, window);
    MPI_Win_fence(0, window);
    require(holds(received, rank, WINDOW), "what was got");
    MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int count = 1; count <= LARGEST; count *= 4)
        pass_round_the_ring(count);
    sum_the_ranks();
    put_and_get();
    MPI_Finalize();
    printf("rank %d of %d got every word\n", rank, ranks);
    return 0;
}
