#include "queue/options.h"

#include <errno.h>
#include <stdlib.h>

#include "base/report.h"
#include "base/settings.h"
#include "queue/shared.h"

#define NARROW ((unsigned)sizeof(struct vb_lane_entry))
#define WIDE (2 * NARROW)

/* Programs change these between one object and the next, so they are read each time. */
static const char *variable(const char *name)
{
    return vb_personality()->has_direct_verbs ? secure_getenv(name) : NULL;
}

static int choose_entry_size(const struct vb_cq_options *options, unsigned long *size)
{
    const char *text = options->has_entry_size ? NULL : variable("MLX5_CQE_SIZE");
    char quoted[80];
    char *end = NULL;

    *size = options->has_entry_size ? options->entry_size : NARROW;
    if (text)
        *size = strtoul(text, &end, 10);
    if ((*size == NARROW || *size == WIDE) && !(end && *end))
        return 0;
    if (text)
        return vb_refuse(EINVAL, "a CQ was refused: MLX5_CQE_SIZE is %s, and must be %u or %u",
                         vb_quote(text, quoted, sizeof(quoted)), NARROW, WIDE);
    return vb_refuse(EINVAL, "mlx5dv_create_cq was refused: cqe_size is %lu, and must be %u or %u",
                     *size, NARROW, WIDE);
}

int vb_format_of_cq(const struct vb_cq_options *options, uint16_t *format)
{
    unsigned long size;
    int error = choose_entry_size(options, &size);

    if (error)
        return error;
    if (options->is_padded && size != WIDE)
        return vb_refuse(EINVAL,
                         "mlx5dv_create_cq was refused: padding needs entries of %u bytes, and "
                         "these have %lu",
                         WIDE, size);
    *format = (size == WIDE ? VB_FORMAT_WIDE : 0) | (options->is_padded ? VB_FORMAT_PADDED : 0) |
              options->compression;
    return 0;
}

uint16_t vb_format_of_qp(const struct vb_qp_options *options)
{
    const char *text = variable("MLX5_SCATTER_TO_CQE");
    bool scatters = options->scattering == VB_SCATTER_BY_DEFAULT
                        ? !text || strcmp(text, "0") != 0
                        : options->scattering == VB_SCATTER_ALWAYS;

    return scatters ? 0 : VB_FORMAT_NO_PAYLOAD;
}
