/* A library that has nothing of a GPU runtime but its file name. */
const int mock_gpu_runtime = 1;
