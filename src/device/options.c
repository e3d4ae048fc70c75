/* What the direct verbs and the MLX5_* variables may ask of a CQ or a queue pair. */
