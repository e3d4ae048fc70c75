#include "base/faults/spec.h"

#include <ctype.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/settings.h"

#define LONGEST_TIME (UINT64_C(24) * 3600 * VB_SECOND)
#define LONGEST_DELAY (3600 * VB_SECOND)
#define LAST_ERRNO 255
#define SLOWEST_RATE UINT64_C(1000)
#define FASTEST_RATE UINT64_C(1000000000000)

/* Part of a spec, without the blanks around it. */
struct word {
    const char *text;
    size_t length;
};

struct parser {
    const char *text;
    struct vb_spec *spec;
    struct vb_mistake *mistake;
};

#define WORD "\"%.*s\""
#define spelt(word) (int)(word).length, (word).text

/* Has the value false. */
#define refuse(parser, word, ...)                                                                  \
    ((parser)->mistake->start = (size_t)((word).text - (parser)->text),                            \
     (parser)->mistake->length = (word).length, vb_because((parser)->mistake->why, __VA_ARGS__),   \
     false)

static struct word trimmed(const char *text, size_t length)
{
    for (; length && isspace((unsigned char)*text); length--)
        text++;
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    return (struct word){text, length};
}

/* The colons of an IPv6 address, which is in brackets, separate nothing. */
static const char *find(struct word word, char separator)
{
    const char *end = word.text + word.length;

    for (const char *at = word.text; at < end; at++) {
        if (*at == separator)
            return at;
        if (*at == '[')
            at = memchr(at, ']', (size_t)(end - at)) ?: at;
    }
    return NULL;
}

/* Takes what comes before `separator`. If there is none, that is all, and `rest` becomes NULL. */
static struct word cut(struct word *rest, char separator)
{
    struct word whole = *rest;
    const char *end = find(whole, separator);
    size_t length = end ? (size_t)(end - whole.text) : whole.length;

    *rest = end ? trimmed(end + 1, whole.length - length - 1) : (struct word){0};
    return trimmed(whole.text, length);
}

static bool is(struct word word, const char *name)
{
    return strlen(name) == word.length && strncasecmp(word.text, name, word.length) == 0;
}

static bool strip(struct word *word, const char *prefix)
{
    size_t length = strlen(prefix);
    bool has_it = word->length > length && strncasecmp(word->text, prefix, length) == 0;

    if (has_it)
        *word = (struct word){word->text + length, word->length - length};
    return has_it;
}

/* The name with the least edit distance from a word, if any is near. */
struct guess {
    struct word word;
    const char *name;
    size_t distance;
};

static void consider(struct guess *guess, const char *name)
{
    size_t row[VB_SPEC_MAX + 1];
    size_t length = guess->word.length;

    for (size_t i = 0; i <= length; i++)
        row[i] = i;
    for (const char *letter = name; *letter; letter++) {
        size_t diagonal = row[0]++;

        for (size_t i = 1; i <= length; i++) {
            size_t changed = diagonal + (strncasecmp(letter, &guess->word.text[i - 1], 1) != 0);

            diagonal = row[i];
            row[i] = VB_MIN(changed, VB_MIN(row[i], row[i - 1]) + 1);
        }
    }
    if (row[length] <= VB_MIN(2 + length / 8, length / 2) &&
        (!guess->name || row[length] < guess->distance))
        *guess = (struct guess){guess->word, name, row[length]};
}

static bool advise(const struct parser *parser, const struct guess *guess, const char *otherwise)
{
    vb_append(parser->mistake->why, VB_SENTENCE_MAX, guess->name ? ": the nearest is %s" : ": %s",
              guess->name ? guess->name : otherwise);
    return false;
}

static bool is_called(const struct vb_subject *subject, struct word word)
{
    struct word aliases = {subject->aliases, subject->aliases ? strlen(subject->aliases) : 0};

    while (aliases.length) {
        struct word alias = cut(&aliases, ' ');

        if (alias.length == word.length && strncasecmp(alias.text, word.text, word.length) == 0)
            return true;
    }
    return is(word, subject->name);
}

static const struct vb_subject *find_subject(struct word word)
{
    for (unsigned i = 0; i < vb_subject_count; i++) {
        if (is_called(&vb_subjects[i], word))
            return &vb_subjects[i];
    }
    return NULL;
}

static bool read_subject(const struct parser *parser, struct word word)
{
    struct guess guess = {word};

    parser->spec->subject = find_subject(word);
    if (parser->spec->subject)
        return true;
    for (unsigned i = 0; i < vb_subject_count; i++)
        consider(&guess, vb_subjects[i].name);
    return refuse(parser, word, WORD " is nothing that can be made to fail", spelt(word)) ||
           advise(parser, &guess, "verbatim faults lists what can");
}

/* Takes a decimal number from the front, and gives it times `unit`. strtod heeds the locale. */
static bool take_number(struct word *word, uint64_t unit, uint64_t *value)
{
    size_t used = 0;
    size_t digits = 0;
    bool is_fraction = false;

    for (*value = 0; used < word->length; used++) {
        char letter = word->text[used];
        uint64_t digit = (uint64_t)(letter - '0');

        if (letter == '.' && !is_fraction) {
            is_fraction = true;
            continue;
        }
        if (!isdigit((unsigned char)letter))
            break;
        digits++;
        unit /= is_fraction ? 10 : 1;
        if ((digit && !unit) || __builtin_mul_overflow(*value, is_fraction ? 1 : 10, value) ||
            __builtin_add_overflow(*value, digit * unit, value))
            return false;
    }
    *word = trimmed(word->text + used, word->length - used);
    return digits;
}

static bool read_count(const struct parser *parser, struct word word, uint64_t *count)
{
    struct word rest = word;

    return (take_number(&rest, 1, count) && !rest.length && *count) ||
           refuse(parser, word, WORD " is not a whole number from 1 up", spelt(word));
}

static bool read_time(const struct parser *parser, struct word word, uint64_t *nanoseconds)
{
    static const struct {
        const char *name;
        uint64_t size;
    } units[] = {{"us", VB_MICROSECOND}, {"ms", VB_MILLISECOND}, {"s", VB_SECOND}};

    for (size_t i = 0; i < VB_COUNT(units); i++) {
        struct word rest = word;

        if (take_number(&rest, units[i].size, nanoseconds) && is(rest, units[i].name))
            return *nanoseconds <= LONGEST_TIME ||
                   refuse(parser, word, WORD " is longer than a day", spelt(word));
    }
    return refuse(parser, word, WORD " is not a time, such as 50us, 2ms or 1.5s", spelt(word));
}

static bool read_duration(const struct parser *parser, struct word word, uint64_t *nanoseconds)
{
    return read_time(parser, word, nanoseconds) &&
           (*nanoseconds >= VB_MICROSECOND ||
            refuse(parser, word, WORD " is shorter than 1us", spelt(word)));
}

static bool read_chance(const struct parser *parser, struct word word, uint64_t *chance)
{
    bool is_percent = word.length && word.text[word.length - 1] == '%';
    struct word rest = {word.text, word.length - is_percent};

    return (take_number(&rest, VB_CERTAIN / (is_percent ? 100 : 1), chance) && !rest.length &&
            *chance && *chance <= VB_CERTAIN) ||
           refuse(parser, word,
                  WORD " is not a probability above 0 and up to 1, such as 0.01 or 1%%",
                  spelt(word));
}

/* N, N-M or N+. `first` is that member of a struct vb_when, whose `last` is set too. */
static bool read_range(const struct parser *parser, struct word word, uint64_t *first)
{
    struct vb_when *when = vb_container_of(first, struct vb_when, first);
    struct word rest = word;

    if (word.length > 1 && word.text[word.length - 1] == '+')
        return read_count(parser, trimmed(word.text, word.length - 1), first);
    if (!memchr(word.text, '-', word.length) || *word.text == '-')
        return read_count(parser, word, first) && (when->last = *first);
    return read_count(parser, cut(&rest, '-'), first) && read_count(parser, rest, &when->last) &&
           (when->last >= *first ||
            refuse(parser, word, WORD " ends before it begins", spelt(word)));
}

static bool read_device(const struct parser *parser, struct word word, uint64_t *device)
{
    struct word rest = word;
    uint64_t index;

    if (!take_number(&rest, 1, &index) || rest.length || index >= VB_MAX_DEVICES)
        return refuse(parser, word, WORD " is not a device's index, from 0 to %d", spelt(word),
                      VB_MAX_DEVICES - 1);
    *device = index + 1;
    return true;
}

static bool read_port(const struct parser *parser, struct word word, uint64_t *port)
{
    struct word rest = word;

    return (take_number(&rest, 1, port) && !rest.length && *port &&
            *port <= VB_MAX_PORTS_PER_DEVICE) ||
           refuse(parser, word, WORD " is not a port's number, from 1 to %d", spelt(word),
                  VB_MAX_PORTS_PER_DEVICE);
}

static bool read_host(const struct parser *parser, struct word word, uint64_t *host)
{
    *host = vb_host_parse(word.text, word.length);
    return *host || refuse(parser, word, WORD " is not a host, such as h2", spelt(word));
}

static bool read_end(const struct parser *parser, struct word word, struct vb_end *end)
{
    return vb_end_parse(word.text, word.length, end) ||
           refuse(parser, word,
                  WORD " is not the end of a link: use a host, a device or both, as in h1/vbt0, an "
                       "IP address or *",
                  spelt(word));
}

static bool read_between(const struct parser *parser, struct word word, uint64_t *unused)
{
    struct vb_link_set *links = &parser->spec->links;
    struct word second = word;
    struct word first = cut(&second, '+');

    links->is_both_ways = true;
    if (!second.length)
        return refuse(parser, word, "between needs two ends, as in between=h1+h2");
    return read_end(parser, first, &links->from) && read_end(parser, second, &links->to);
}

static bool read_from(const struct parser *parser, struct word word, uint64_t *unused)
{
    return read_end(parser, word, &parser->spec->links.from);
}

static bool read_to(const struct parser *parser, struct word word, uint64_t *unused)
{
    return read_end(parser, word, &parser->spec->links.to);
}

/* A bit for each row of `conditions`. */
enum condition_bit {
    NTH = 1 << 0,
    EVERY = 1 << 1,
    CHANCE = 1 << 2,
    TIMES = 1 << 3,
    DEVICE = 1 << 7,
    PORT = 1 << 8,
    HOST = 1 << 9,
    BOTH_WAYS = 1 << 10,
    ONE_WAY = 1 << 11 | 1 << 12,
};

static const struct condition {
    const char *name;
    size_t field;
    bool (*read)(const struct parser *parser, struct word word, uint64_t *value);
    const char *example;
} conditions[] = {
    {"nth", offsetof(struct vb_when, first), read_range, "2"},
    {"every", offsetof(struct vb_when, every), read_count, "10"},
    {"p", offsetof(struct vb_when, chance), read_chance, "0.01"},
    {"times", offsetof(struct vb_when, times), read_count, "1"},
    {"after", offsetof(struct vb_when, after), read_time, "3s"},
    {"for", offsetof(struct vb_when, lasting), read_duration, "500ms"},
    {"process", offsetof(struct vb_when, process), read_count, "2"},
    {"device", offsetof(struct vb_when, device), read_device, "1"},
    {"port", offsetof(struct vb_when, port), read_port, "2"},
    {"host", offsetof(struct vb_when, host), read_host, "h2"},
    {"between", 0, read_between, "h1+h2"},
    {"from", 0, read_from, "h1"},
    {"to", 0, read_to, "h2"},
};

/* `given` has a bit for each condition so far. */
static bool read_condition(const struct parser *parser, struct word whole, unsigned *given)
{
    struct word value = whole;
    struct word name = cut(&value, '=');
    struct guess guess = {name};

    if (is(whole, "always") || is(whole, "now"))
        return true;
    for (unsigned i = 0; i < VB_COUNT(conditions); i++) {
        const struct condition *condition = &conditions[i];

        consider(&guess, condition->name);
        if (!is(name, condition->name))
            continue;
        if (!value.length)
            return refuse(parser, whole, "%s needs a value, as in %s=%s", condition->name,
                          condition->name, condition->example);
        if (*given & 1U << i)
            return refuse(parser, whole, "%s is given twice", condition->name);
        *given |= 1U << i;
        return condition->read(parser, value,
                               (uint64_t *)((char *)&parser->spec->when + condition->field));
    }
    consider(&guess, "always");
    return refuse(parser, name, WORD " is not a condition", spelt(name)) ||
           advise(parser, &guess,
                  "use always, nth=, every=, p=, times=, after=, for=, process=, device=, port=, "
                  "host=, between=, from= or to=");
}

static bool read_when(const struct parser *parser, struct word rest, unsigned *given)
{
    while (rest.text) {
        if (!read_condition(parser, cut(&rest, ','), given))
            return false;
    }
    return true;
}

/* 0 if there is none. libfabric has libc's errors, and more from 256 on. */
static int find_error(struct word word, bool of_fabric, struct guess *guess)
{
    static const char *const fabric_errors[] = {
        "EOTHER", "ETOOSMALL", "EOPBADSTATE", "EAVAIL", "EBADFLAGS", "ENOEQ",    "EDOMAIN",
        "ENOCQ",  "ECRC",      "ETRUNC",      "ENOKEY", "ENOAV",     "EOVERRUN", "ENORX",
    };

    for (int i = 0; of_fabric && i < (int)VB_COUNT(fabric_errors); i++) {
        consider(guess, fabric_errors[i]);
        if (is(word, fabric_errors[i]))
            return LAST_ERRNO + 1 + i;
    }
    for (int error = 1; error <= LAST_ERRNO; error++) {
        const char *name = strerrorname_np(error);

        if (name && is(word, name))
            return error;
        if (name)
            consider(guess, name);
    }
    return is(word, "ENOTSUP") ? ENOTSUP : is(word, "EWOULDBLOCK") ? EWOULDBLOCK : 0;
}

bool vb_result_suits(const struct vb_result *result, enum vb_target target)
{
    if (target == VB_ON_RECEIVE)
        return result->target == VB_ON_REQUEST && result->effect == VB_FAIL;
    return result->target == target || (target == VB_ON_CM_STEP && result->target == VB_ON_CM_IDS);
}

static const struct vb_result *find_result(struct word word, enum vb_target target,
                                           struct guess *guess)
{
    for (unsigned i = 0; i < vb_result_count; i++) {
        if (!vb_result_suits(&vb_results[i], target))
            continue;
        if (is(word, vb_results[i].name))
            return &vb_results[i];
        consider(guess, vb_results[i].name);
    }
    return NULL;
}

static bool take_result(const struct parser *parser, struct word word,
                        const struct vb_result *result)
{
    const struct vb_subject *subject = parser->spec->subject;

    parser->spec->result = *result;
    if (subject->target == VB_ON_RECEIVE)
        parser->spec->result.target = VB_ON_RECEIVE;
    if (!(result->needs & ~subject->traits))
        return true;
    return refuse(parser, word, "%s cannot have the result " WORD ", which is for %s",
                  subject->name, spelt(word),
                  result->needs & VB_IS_DATAGRAM       ? "datagrams"
                  : result->needs & VB_IS_ACKNOWLEDGED ? "requests on a reliable connection"
                                                       : "requests that leave the adapter");
}

static bool read_delay(const struct parser *parser, struct word whole, struct word value)
{
    struct vb_spec *spec = parser->spec;
    enum vb_target target = spec->subject->target;

    if (target != VB_ON_CALL && target != VB_ON_REQUEST && target != VB_ON_FABRIC &&
        target != VB_ON_LINK)
        return refuse(parser, whole, "%s cannot be delayed: only calls, requests and links can",
                      spec->subject->name);
    if (!value.length)
        return refuse(parser, whole, "delay needs a value, as in delay=2ms");
    spec->result = (struct vb_result){"delay", target, VB_DELAY};
    return read_duration(parser, value, &spec->delay) &&
           (spec->delay <= LONGEST_DELAY ||
            refuse(parser, value, WORD " is longer than an hour", spelt(value)));
}

/* loss=P is another way to write p=P and drop. */
static bool read_loss(const struct parser *parser, struct word whole, struct word value)
{
    struct vb_spec *spec = parser->spec;

    spec->result = (struct vb_result){"drop", VB_ON_LINK, VB_DROP};
    if (!value.length)
        return refuse(parser, whole, "loss needs a value, as in loss=1%%");
    if (spec->when.chance)
        return refuse(parser, whole, "loss= and p= both give a probability: use one");
    return read_chance(parser, value, &spec->when.chance);
}

static bool is_rate_in(struct word word, const char *prefix, uint64_t size, uint64_t *rate)
{
    return take_number(&word, size, rate) && (!*prefix || strip(&word, prefix)) &&
           (is(word, "bit") || is(word, "bit/s") || is(word, "bps"));
}

static bool read_rate(const struct parser *parser, struct word whole, struct word value)
{
    static const char *const prefixes[] = {"", "k", "M", "G"};
    struct vb_spec *spec = parser->spec;
    uint64_t size = 1;

    spec->result = (struct vb_result){"rate", VB_ON_LINK, VB_THROTTLE};
    if (!value.length)
        return refuse(parser, whole, "rate needs a value, as in rate=100Mbit");
    for (size_t i = 0; i < VB_COUNT(prefixes); i++, size *= 1000) {
        if (is_rate_in(value, prefixes[i], size, &spec->rate))
            return (spec->rate >= SLOWEST_RATE && spec->rate <= FASTEST_RATE) ||
                   refuse(parser, value, WORD " is not from 1kbit to 1000Gbit", spelt(value));
    }
    return refuse(parser, value,
                  WORD " is not a rate in bits a second, such as 500kbit, 100Mbit or 2.5Gbit",
                  spelt(value));
}

/* An error of libfabric's makes `send` stand for fi_send, and so on. */
static void turn_to_fabric(struct vb_spec *spec)
{
    char name[VB_SPEC_MAX];
    int length = snprintf(name, sizeof(name), "fi_%s", spec->subject->name);
    const struct vb_subject *twin = find_subject((struct word){name, (size_t)length});

    spec->subject = twin ? twin : spec->subject;
}

static bool read_result(const struct parser *parser, struct word whole)
{
    static const char *const advice[] = {
        [VB_ON_CALL] = "use an error such as ENOMEM, or delay=TIME",
        [VB_ON_REQUEST] = "use a status such as RETRY_EXC_ERR, or drop, reorder or delay=TIME",
        [VB_ON_RECEIVE] = "use a status such as LOC_LEN_ERR",
        [VB_ON_PACKET] = "use drop, reorder or duplicate",
        [VB_ON_FABRIC] = "use an error such as FI_ECANCELED, or drop or delay=TIME",
        [VB_ON_CM_STEP] = "use an event such as REJECTED, UNREACHABLE or DISCONNECTED",
        [VB_ON_LINK] = "use down, delay=TIME, loss=1% or rate=100Mbit",
        [VB_ON_HOST] = "use off",
        [VB_ON_PORT] = "use down, or an event such as GID_CHANGE",
        [VB_ON_DEVICE] = "use fatal or unplugged",
        [VB_ON_QP... VB_ON_SRQ] = "use fatal",
    };
    struct vb_spec *spec = parser->spec;
    struct word value = whole;
    struct word word = whole;
    struct word name = cut(&value, '=');

    if (is(name, "delay"))
        return read_delay(parser, whole, value);
    if (is(name, "loss") && spec->subject->target == VB_ON_LINK)
        return read_loss(parser, whole, value);
    if (is(name, "rate") && spec->subject->target == VB_ON_LINK)
        return read_rate(parser, whole, value);

    bool has_fabric_prefix = strip(&word, "FI_");

    if (has_fabric_prefix)
        turn_to_fabric(spec);
    else if (!strip(&word, "IBV_WC_") && !strip(&word, "IBV_EVENT_"))
        strip(&word, "RDMA_CM_EVENT_");

    enum vb_target target = spec->subject->target;
    bool of_fabric = strncmp(spec->subject->name, "fi_", 3) == 0;
    struct guess guess = {word};
    const struct vb_result *result = find_result(word, target, &guess);
    int error = of_fabric || (target == VB_ON_CALL && !has_fabric_prefix)
                    ? find_error(word, of_fabric, &guess)
                    : 0;

    if (error)
        spec->result = (struct vb_result){"error", target, VB_FAIL, error};
    if (error || result)
        return error || take_result(parser, whole, result);
    return refuse(parser, whole, WORD " is not a result for %s", spelt(whole),
                  spec->subject->name) ||
           advise(parser, &guess, advice[target]);
}

static bool check_characters(const struct parser *parser, struct word whole)
{
    if (whole.length >= VB_SPEC_MAX)
        return refuse(parser, whole, "it has %zu characters, and a fault at most %d", whole.length,
                      VB_SPEC_MAX - 1);
    for (const char *letter = whole.text; letter < whole.text + whole.length; letter++) {
        if ((*letter < ' ' && *letter != '\t') || *letter > '~')
            return refuse(parser, ((struct word){letter, 1}), "byte %#x is not printable ASCII",
                          (unsigned char)*letter);
    }
    return true;
}

/* Of the faults that strike at a time, only a port's outage and a device's removal can end. */
static bool check_lasting(const struct parser *parser, struct word when)
{
    const struct vb_spec *spec = parser->spec;

    return !vb_spec_is_timed(spec) || !spec->when.lasting ||
           strcmp(spec->result.name, "down") == 0 || spec->result.effect == VB_UNPLUG ||
           refuse(parser, when, "%s cannot be undone, so it takes no for=", spec->result.name);
}

static bool can_name_device(const struct vb_spec *spec)
{
    if (spec->result.target == VB_ON_CALL)
        return spec->subject->traits & VB_CREATES;
    return spec->result.target != VB_ON_FABRIC;
}

static bool can_name_port(const struct vb_spec *spec)
{
    switch (spec->result.target) {
    case VB_ON_REQUEST:
    case VB_ON_RECEIVE:
    case VB_ON_PACKET:
    case VB_ON_CM_STEP:
    case VB_ON_PORT:
    case VB_ON_QP:
        return true;
    case VB_ON_CM_IDS:
        return spec->result.effect != VB_UNPLUG;
    default:
        return false;
    }
}

static bool check_place(const struct parser *parser, struct word when)
{
    const struct vb_spec *spec = parser->spec;
    const char *name = spec->subject->name;

    if (!spec->when.device && !spec->when.port)
        return true;
    if (!can_name_device(spec))
        return refuse(parser, when, "%s takes no device= or port=: %s", name,
                      strncmp(name, "fi_", 3) == 0
                          ? "a fault of libfabric's strikes in every domain"
                          : "of the calls, only those that make something on a device do");
    return !spec->when.port || can_name_port(spec) ||
           refuse(parser, when, "%s concerns no single port, so it takes device= and no port=",
                  spec->result.target == VB_ON_CM_IDS ? spec->result.name : name);
}

/* A link or a host stays as it is for a time, and has no occasions to count. */
static bool check_links(const struct parser *parser, struct word when, unsigned given)
{
    const struct vb_spec *spec = parser->spec;
    const char *name = spec->subject->name;
    unsigned ends = given & (HOST | BOTH_WAYS | ONE_WAY);

    if (spec->result.target != VB_ON_LINK && (given & (BOTH_WAYS | ONE_WAY)))
        return refuse(parser, when, "%s takes no between=, from= or to=: only a link has ends",
                      name);
    if (!vb_spec_is_of_links(spec))
        return true;
    if (given & (NTH | EVERY | TIMES))
        return refuse(parser, when,
                      "%s takes no nth=, every= or times=: use after= and for=", name);
    if ((given & CHANCE) && spec->result.effect != VB_DROP)
        return refuse(parser, when, "%s takes no p=: only drop does", spec->result.name);
    if (given & (DEVICE | PORT))
        return refuse(parser, when, "%s takes no device= or port=%s", name,
                      spec->result.target == VB_ON_LINK
                          ? ": name a device as an end, as in between=vbt1+*"
                          : "");
    return ends == HOST || ends == BOTH_WAYS || !(ends & ~ONE_WAY) ||
           refuse(parser, when, "a link takes host=, or between=, or from= and to=, but no mix");
}

/* On a link, host= stands for all the links of that host, in the processes of every host. */
static void turn_host_into_links(struct vb_spec *spec)
{
    if (!vb_spec_is_of_links(spec) || !spec->when.host)
        return;
    spec->links = (struct vb_link_set){.from.host = (uint8_t)spec->when.host, .is_both_ways = true};
    spec->when.host = 0;
}

size_t vb_spec_end_of_when(const struct vb_spec *spec)
{
    return (size_t)(strrchr(spec->text, ':') - spec->text);
}

bool vb_spec_is_instant(const struct vb_spec *spec)
{
    const struct vb_result *result = &spec->result;

    if (!vb_spec_is_timed(spec) || result->target == VB_ON_DEVICE || result->effect == VB_UNPLUG)
        return false;
    return result->target != VB_ON_PORT || result->code != IBV_EVENT_PORT_ERR;
}

bool vb_spec_fits(const struct vb_spec *spec, const struct vb_shape *shape,
                  char why[VB_SENTENCE_MAX])
{
    const struct vb_end place = {.host = (uint8_t)spec->when.host,
                                 .device = (uint8_t)spec->when.device};

    if (spec->when.port > shape->port_count)
        return vb_because(why, "each device has %u port%s (--ports)", shape->port_count,
                          vb_plural(shape->port_count));
    return vb_end_exists(&place, shape, why) && vb_end_exists(&spec->links.from, shape, why) &&
           vb_end_exists(&spec->links.to, shape, why);
}

bool vb_spec_check_place(const struct vb_spec *spec, const struct vb_shape *shape)
{
    char why[VB_SENTENCE_MAX];
    bool is_good = vb_spec_fits(spec, shape, why);

    if (!is_good)
        vb_print("fault %s was refused: %s", spec->text, why);
    return is_good;
}

bool vb_spec_check_own(const struct vb_spec *spec, const struct vb_shape *shape)
{
    if (spec->result.target != VB_ON_HOST)
        return vb_spec_check_place(spec, shape);
    vb_print("fault %s was refused: only verbatim inject can switch a host off", spec->text);
    return false;
}

bool vb_spec_parse(const char *text, struct vb_spec *spec, struct vb_mistake *mistake)
{
    const struct parser parser = {text, spec, mistake};
    const struct word whole = trimmed(text, strlen(text));
    struct word rest = whole;
    struct word parts[3];
    unsigned given = 0;

    *spec = (struct vb_spec){0};
    if (!check_characters(&parser, whole))
        return false;
    memcpy(spec->text, whole.text, whole.length);
    for (size_t i = 0; i < VB_COUNT(parts); i++) {
        static const char *const names[] = {"WHAT", "WHEN", "RESULT"};

        parts[i] = rest.text ? cut(&rest, ':') : (struct word){whole.text + whole.length};
        if (!parts[i].length)
            return refuse(
                &parser, parts[i],
                "it has no %s: a fault is WHAT:WHEN:RESULT, as in ibv_reg_mr:nth=2:ENOMEM",
                names[i]);
    }
    if (rest.text)
        return refuse(&parser, rest,
                      "it has more than three parts: join conditions with commas, and faults with "
                      "semicolons");
    if (!read_subject(&parser, parts[0]) || !read_when(&parser, parts[1], &given) ||
        !read_result(&parser, parts[2]) || !check_links(&parser, parts[1], given))
        return false;
    turn_host_into_links(spec);
    return check_lasting(&parser, parts[1]) && check_place(&parser, parts[1]);
}
