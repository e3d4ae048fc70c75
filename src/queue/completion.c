#include "queue/completion.h"

/*
 * mlx5 leaves whatever the program's structure held. That is sometimes right by luck, and this
 * never is.
 */
#define NO_OPCODE 0x7f

void vb_wc_mark_failure(struct ibv_wc *wc)
{
    const struct vb_personality *personality = vb_personality();
    const uint8_t *syndromes = vb_wc_is_receive(wc) ? personality->syndromes.of_receive
                                                    : personality->syndromes.of_request;

    wc->vendor_err = wc->status <= IBV_WC_GENERAL_ERR ? syndromes[wc->status] : 0;
    /* The checker garbles the opcode itself, and needs the true one to do so. */
    if (personality->omits_failed_opcode && !vb_settings()->checks)
        wc->opcode = NO_OPCODE;
}
