/* The VERBATIM_* variables. The command's options are made from the same table. */
#pragma once

#include "base/subnets.h"

/* From fastest to slowest. As a setting, the fastest route that may be taken. */
enum vb_route_kind {
    VB_ROUTE_MAPPED,
    VB_ROUTE_COPY,
    VB_ROUTE_MESSAGE,
};

#define VB_MAX_DEVICES 16
#define VB_MAX_PORTS_PER_DEVICE 2
#define VB_USUAL_NAME_PREFIX "vbt"
/* With an index and a port's number, a name still fits the 32 bytes that UCX keeps. */
#define VB_NAME_PREFIX_MAX 20

enum vb_device_kind {
    VB_DEVICE_IB,
    VB_DEVICE_ROCE,
    VB_DEVICE_MLX5,
    VB_DEVICE_MLX5_ROCE,
    VB_DEVICE_EFA,
    VB_DEVICE_KIND_COUNT,
};

/* The sizes have the values of enum ibv_mtu. */
enum vb_mtu_choice {
    VB_MTU_AUTO,
    VB_MTU_256,
    VB_MTU_512,
    VB_MTU_1024,
    VB_MTU_2048,
    VB_MTU_4096,
    VB_MTU_OF_INTERFACE,
};

struct vb_settings {
    enum vb_device_kind device;
    uint32_t device_count;
    uint32_t ports_per_device;
    const char *name_prefix; /* a device's index follows it */
    enum vb_mtu_choice mtu;
    enum vb_route_kind route;
    bool shares_always; /* no thread touches a range while it is being registered */
    bool quiet;
    bool verbose;
    bool hides_dmabuf;
    bool enforces_memlock;
    const char *secret_file; /* NULL: no network */
    const char *listen;      /* NULL: everywhere */
    uint16_t port;
    bool encrypt;
    bool speaks_roce;
    struct vb_subnets roce_peers; /* none unless it does */
    bool has_seed;
    uint64_t seed;
    bool checks;
    uint32_t skipped_rules;           /* a bit for each enum vb_rule */
    const char *suppression_file;     /* NULL: none */
    const char *new_suppression_file; /* NULL: none */
    uint8_t error_status;
    bool requires_traffic;
    const char *trace_file; /* NULL: none */
    int error;              /* EINVAL if a variable has a bad value; the others still hold */
};

enum vb_setting_id {
    VB_SETTING_DEVICE,
    VB_SETTING_DEVICES,
    VB_SETTING_PORTS,
    VB_SETTING_NAME,
    VB_SETTING_MTU,
    VB_SETTING_MEMLOCK,
    VB_SETTING_ROUTE,
    VB_SETTING_SHARE,
    VB_SETTING_QUIET,
    VB_SETTING_VERBOSE,
    VB_SETTING_FABRIC,
    VB_SETTING_DMABUF,
    VB_SETTING_RPMA,
    VB_SETTING_KEY,
    VB_SETTING_LISTEN,
    VB_SETTING_PORT,
    VB_SETTING_ENCRYPT,
    VB_SETTING_WIRE,
    VB_SETTING_PEERS,
    VB_SETTING_FAULT,
    VB_SETTING_FAULT_FILE,
    VB_SETTING_SEED,
    VB_SETTING_CHECK,
    VB_SETTING_SKIP_RULES,
    VB_SETTING_SUPPRESSIONS,
    VB_SETTING_WRITE_SUPPRESSIONS,
    VB_SETTING_ERROR_EXITCODE,
    VB_SETTING_REQUIRE_TRAFFIC,
    VB_SETTING_TRACE,
    VB_SETTING_LOG,
    VB_SETTING_COUNT,
};

struct vb_setting {
    const char *option; /* without the dashes */
    const char *variable;
    const char *const *choices; /* ends with NULL, and the first is the default */
    const char *help;
    const char *operand; /* what it takes instead, such as "FILE"; with neither it is a switch */
    uint64_t maximum;    /* of an operand that is a number */
    unsigned usual;      /* that number's default */
    unsigned minimum;
    bool (*is_valid)(const char *text);          /* of any other operand; NULL if all text is */
    const char *valid_text;                      /* what that takes, for the complaint */
    void (*list_words)(char *text, size_t size); /* appends those that it may have, or NULL */
};

extern const struct vb_setting vb_setting_table[VB_SETTING_COUNT];

/*
 * Gives the index of the choice, the number, 0 or 1 for a switch, or 0 for free text. Case and
 * surrounding blanks do not matter, and empty text means the default. Returns 0 or EINVAL.
 */
int vb_setting_parse(const struct vb_setting *setting, const char *text, uint64_t *value);

/* Writes one line, without a newline, saying that `name` cannot be `text` and what it can be. */
void vb_setting_complaint(const struct vb_setting *setting, const char *name, const char *text,
                          char *line, size_t size);

/* The same adapter on Ethernet, which --wire roce implies. */
enum vb_device_kind vb_device_on_ethernet(enum vb_device_kind device);

/* The prefix of that kind's names, unless --name gives another. */
const char *vb_usual_name_prefix(enum vb_device_kind device);

/* Reads the environment on the first call, and complains then of each bad value. */
const struct vb_settings *vb_settings(void);
