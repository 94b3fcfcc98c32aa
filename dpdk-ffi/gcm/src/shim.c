/* The library's calls are macros over a table of functions, which it fills for this CPU. */
#include <intel-ipsec-mb.h>
#include <stdlib.h>

const size_t shim_gcm_schedule_size = sizeof(struct gcm_key_data);

static IMB_MGR *manager;

/* Call this once, before anything else. */
void shim_gcm_init(void) {
    manager = alloc_mb_mgr(0);
    if (!manager) abort();
    init_mb_mgr_auto(manager, NULL);
    /* The table is incomplete on a CPU that the library cannot run on. */
    if (imb_get_errno(manager) != 0) abort();
}

void shim_gcm_expand_key(const uint8_t key[32], struct gcm_key_data *schedule) {
    IMB_AES256_GCM_PRE(manager, key, schedule);
}

/* `ciphertext` may equal `plaintext`. */
void shim_gcm_seal(const struct gcm_key_data *schedule, const uint8_t nonce[12], const uint8_t *plaintext,
                   uint8_t *ciphertext, size_t length, uint8_t tag[16]) {
    struct gcm_context_data context;
    IMB_AES256_GCM_ENC(manager, schedule, &context, ciphertext, plaintext, length, nonce, NULL, 0, tag, 16);
}

/* Decrypts, and writes the expected tag of the ciphertext. */
void shim_gcm_open(const struct gcm_key_data *schedule, const uint8_t nonce[12], uint8_t *text,
                   size_t length, uint8_t tag[16]) {
    struct gcm_context_data context;
    IMB_AES256_GCM_DEC(manager, schedule, &context, text, text, length, nonce, NULL, 0, tag, 16);
}
