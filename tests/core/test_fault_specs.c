/* The language of faults: what a spec means, and where a bad one is wrong. */
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/faults/spec.h"
#include "support/case.h"
#include "support/explanation.h"

#define FI_ETRUNC 265

static const struct meaning {
    const char *text;
    const char *subject;
    enum vb_target target;
    enum vb_effect effect;
    int code;
    struct vb_when when;
    uint64_t delay;
} meanings[] = {
    {"ibv_reg_mr:nth=2:ENOMEM", "ibv_reg_mr", VB_ON_CALL, VB_FAIL, ENOMEM, {2, 2}},
    {"write:nth=100:REM_ACCESS_ERR",
     "write",
     VB_ON_REQUEST,
     VB_FAIL,
     IBV_WC_REM_ACCESS_ERR,
     {100, 100}},
    {"send:p=0.01:delay=2ms", "send", VB_ON_REQUEST, VB_DELAY, 0, {.chance = 10000000}, 2000000},
    {"ud:p=0.1:drop", "ud", VB_ON_REQUEST, VB_DROP, 0, {.chance = 100000000}},
    {"port:after=3s:down",
     "port",
     VB_ON_PORT,
     VB_FAIL,
     IBV_EVENT_PORT_ERR,
     {.after = 3 * VB_SECOND}},
    {" UD : P = 2.5% , times=3 : Reorder ",
     "ud",
     VB_ON_REQUEST,
     VB_REORDER,
     0,
     {.times = 3, .chance = 25000000}},
    {"recv:nth=3+:IBV_WC_LOC_LEN_ERR", "recv", VB_ON_RECEIVE, VB_FAIL, IBV_WC_LOC_LEN_ERR, {3}},
    {"ibv_create_qp_ex:nth=2-4,process=2:ENOTSUP",
     "ibv_create_qp",
     VB_ON_CALL,
     VB_FAIL,
     EOPNOTSUPP,
     {2, 4, .process = 2}},
    {"send:always:FI_ECANCELED", "fi_send", VB_ON_FABRIC, VB_FAIL, ECANCELED},
    {"fi_recv:every=7:FI_ETRUNC", "fi_recv", VB_ON_FABRIC, VB_FAIL, FI_ETRUNC, {.every = 7}},
    {"cm:p=1:RDMA_CM_EVENT_REJECTED",
     "cm",
     VB_ON_CM_STEP,
     VB_FAIL,
     RDMA_CM_EVENT_REJECTED,
     {.chance = VB_CERTAIN}},
    {"cm:now:disconnected", "cm", VB_ON_CM_IDS, VB_FAIL, RDMA_CM_EVENT_DISCONNECTED},
    {"port:after=.5s,for=250 us:down",
     "port",
     VB_ON_PORT,
     VB_FAIL,
     IBV_EVENT_PORT_ERR,
     {.after = VB_SECOND / 2, .lasting = 250000}},
    {"port:device=0,port=2:down",
     "port",
     VB_ON_PORT,
     VB_FAIL,
     IBV_EVENT_PORT_ERR,
     {.device = 1, .port = 2}},
    {"ibv_reg_mr:device=15:ENOMEM", "ibv_reg_mr", VB_ON_CALL, VB_FAIL, ENOMEM, {.device = 16}},
};

static void spec_has_its_meaning(void)
{
    const struct meaning *row = case_row();
    struct vb_mistake mistake;
    struct vb_spec spec;

    if (!vb_spec_parse(row->text, &spec, &mistake))
        fail_case("%s", mistake.why);
    check(strcmp(spec.subject->name, row->subject) == 0);
    check_equal(spec.result.target, row->target);
    check_equal(spec.result.effect, row->effect);
    check_equal(spec.result.code, row->code);
    check_equal(spec.delay, row->delay);
    check(memcmp(&spec.when, &row->when, sizeof(spec.when)) == 0);
}

/* The brackets are where the mistake is. */
static const struct slip {
    const char *marked;
    const char *why;
} slips[] = {
    {"[]", "no WHAT"},
    {"send[]", "no WHEN"},
    {"send:nth=1[]", "no RESULT"},
    {"send:[]:drop", "no WHEN"},
    {"send:nth=1:drop,ud:[nth=1:drop]", "semicolons"},
    {"[ibv_regmr]:nth=1:ENOMEM", "the nearest is ibv_reg_mr"},
    {"[banana]:nth=1:ENOMEM", "verbatim faults"},
    {"send:[evry]=2:drop", "the nearest is every"},
    {"send:[2]:drop", "use always, nth="},
    {"send:[nth]:drop", "as in nth=2"},
    {"send:nth=1,[nth=2]:drop", "twice"},
    {"send:nth=1,[]:drop", "not a condition"},
    {"send:nth=[0]:drop", "from 1 up"},
    {"send:nth=[-1]:drop", "from 1 up"},
    {"send:nth=[1.5]:drop", "whole number"},
    {"send:nth=[18446744073709551616]:drop", "whole number"},
    {"send:nth=[5-2]:drop", "ends before"},
    {"send:nth=5-[]:drop", "whole number"},
    {"send:p=[1.01]:drop", "probability"},
    {"send:p=[0]:drop", "probability"},
    {"send:p=[nan]:drop", "probability"},
    {"port:after=[3]:down", "such as 50us"},
    {"port:after=[90000s]:down", "longer than a day"},
    {"port:device=[16]:down", "from 0 to 15"},
    {"port:device=[vbt1]:down", "index"},
    {"port:port=[0]:down", "from 1 to 2"},
    {"port:port=[3]:down", "from 1 to 2"},
    {"device:[port=1]:fatal", "takes device= and no port="},
    {"cq:[device=0,port=1]:fatal", "takes device= and no port="},
    {"cm:[port=1]:DEVICE_REMOVAL", "DEVICE_REMOVAL concerns no single port"},
    {"ibv_reg_mr:[port=1]:ENOMEM", "takes device= and no port="},
    {"ibv_get_device_list:[device=0]:ENOMEM", "make something on a device"},
    {"send:[device=0]:FI_ECANCELED", "every domain"},
    {"device:[for=1s]:fatal", "cannot be undone"},
    {"port:host=[node2]:down", "not a host"},
    {"port:[between=h1+h2]:down", "only a link has ends"},
    {"link:between=[h1]:down", "two ends"},
    {"link:between=h1+[h2/]:down", "not the end of a link"},
    {"link:from=[vbt]:down", "not the end of a link"},
    {"link:to=[10.0.0.256]:down", "not the end of a link"},
    {"link:[between=h1+h2,to=h3]:down", "no mix"},
    {"link:[host=h1,to=h3]:down", "no mix"},
    {"link:[nth=2]:down", "use after= and for="},
    {"link:[p=1%]:down", "only drop"},
    {"link:[device=1]:down", "as an end"},
    {"link:p=1%:[loss=2%]", "use one"},
    {"link:now:loss=[0]", "probability"},
    {"link:now:rate=[100MB]", "bits a second"},
    {"link:now:rate=[10bit]", "from 1kbit"},
    {"link:now:[up]", "use down, delay="},
    {"send:always:[delay]", "as in delay=2ms"},
    {"send:always:delay=[0ms]", "shorter than 1us"},
    {"send:always:delay=[4000s]", "longer than an hour"},
    {"port:always:[delay=1ms]", "cannot be delayed"},
    {"ibv_reg_mr:always:[ENOMEN]", "the nearest is ENOMEM"},
    {"ibv_reg_mr:always:[drop]", "such as ENOMEM"},
    {"ibv_reg_mr:always:[FI_ENOMEM]", "not a result"},
    {"write:always:[ENOMEM]", "such as RETRY_EXC_ERR"},
    {"write:always:[SUCCESS]", "not a result"},
    {"rc:always:[reorder]", "for datagrams"},
    {"uc:always:[RETRY_EXC_ERR]", "reliable"},
    {"recv:always:[REM_ACCESS_ERR]", "reliable"},
    {"bind:always:[drop]", "leave the adapter"},
    {"send:always:[\xe2]\x80\x9c"
     "drop",
     "0xe2"},
};

static void mistake_is_pointed_at(void)
{
    const struct slip *row = case_row();
    size_t start = strcspn(row->marked, "[");
    size_t length = strcspn(row->marked, "]") - start - 1;
    struct vb_mistake mistake;
    struct vb_spec spec;
    char text[VB_SPEC_MAX];

    snprintf(text, sizeof(text), "%.*s%.*s%s", (int)start, row->marked, (int)length,
             row->marked + start + 1, row->marked + start + length + 2);
    check(!vb_spec_parse(text, &spec, &mistake));
    note("it said: %s", mistake.why);
    check(strstr(mistake.why, row->why));
    check_equal(mistake.start, start);
    check_equal(mistake.length, length);
}

static struct vb_specs specs;

static bool read_as_file(const char *bytes, size_t length)
{
    int fd = memfd_create("faults", 0);
    char path[64];

    check_equal(write(fd, bytes, length), length);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    specs.count = 0;
    return vb_specs_read_file(&specs, path);
}

#define read_file(text) read_as_file(text, sizeof(text) - 1)

static void files_are_read_as_people_save_them(void)
{
    check(read_file("\xef\xbb\xbf# caf\xc3\xa9\r\n\r\n\tud:p=0.1:drop # why; not\r"
                    "qp:now:fatal;cq:now:fatal ;\nport:now:down"));
    check_equal(specs.count, 4);
    check(strcmp(specs.items[0].text, "ud:p=0.1:drop") == 0);
    check(strcmp(specs.items[3].text, "port:now:down") == 0);
    check(read_file("") && specs.count == 0);
    expect_silence();
}

static void bad_files_are_explained(void)
{
    check(!read_file("qp:now:fatal\r\n\r\n  qp:now:fetal\r\n"));
    check_equal(count_explanations("line 3", "fetal", "the nearest is fatal"), 1);
    check(!read_file("\xff\xfeq\0p\0"));
    check_equal(count_explanations("UTF-16"), 1);
    check(!vb_specs_read_file(&specs, "/"));
    check_equal(count_explanations("Is a directory"), 1);
    check(!vb_specs_read_file(&specs, "/dev/zero"));
    check_equal(count_explanations("larger than 1 MiB"), 1);
}

static void limits_are_stated(void)
{
    char long_one[5000] = "";

    for (int i = 0; i < VB_FAULTS_MAX; i++)
        check(vb_specs_read(&specs, "qp:now:fatal", "X"));
    check(!vb_specs_read(&specs, "qp:now:fatal", "X"));
    check_equal(count_explanations("at most", decimal(64)), 1);
    specs.count = 0;
    memset(long_one, 'x', sizeof(long_one) - 1);
    check(!vb_specs_read(&specs, long_one, "X"));
    check_equal(count_explanations(decimal(4999), decimal(127)), 1);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(spec_has_its_meaning, meanings),
        CASE_FOR_EACH(mistake_is_pointed_at, slips),
        CASE(files_are_read_as_people_save_them),
        CASE(bad_files_are_explained),
        CASE(limits_are_stated),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
